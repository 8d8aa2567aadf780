"""Generalized linear bandits over thousands of seeds, in JAX. Importing it starts no backend."""

import lazy_loader

from glbjax._backend import faulty_sums as _faulty_sums  # noqa: F401  It must come before JAX starts.

# The names are those of __init__.pyi. Each is imported on first use, so that `glbjax --help` need not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
