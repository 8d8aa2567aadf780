"""Bandit algorithms. `glbjax.protocol` has the parts for writing another."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
