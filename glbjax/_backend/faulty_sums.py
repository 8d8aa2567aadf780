"""jaxlib 0.10.2 hands large sums on a CPU to a library that gets some of them wrong (jax#39103).

glbjax's own programs are compiled without that library. A user's `jit` takes its options from the environment, once,
when JAX starts. So this module imports no JAX, and the package calls it first.
"""

import os
import sys
from importlib import metadata

OPTION = "xla_cpu_experimental_ynn_fusion_type"
_FAULTY_JAXLIB = "0.10.2"


def _turn_off() -> bool:
    """Turns the library off for the process. It returns False if that is needed, and too late."""
    flags = os.environ.get("XLA_FLAGS", "").strip()
    if metadata.version("jaxlib") != _FAULTY_JAXLIB or OPTION in flags:
        return True
    bridge = sys.modules.get("jax._src.xla_bridge")
    has_started = bridge is not None and bridge.backends_are_initialized()
    names_a_file = flags and not flags.startswith("-")
    if has_started or names_a_file:
        return False
    os.environ["XLA_FLAGS"] = f"{flags} --{OPTION}=".strip()
    return True


ARE_RIGHT = _turn_off()
"""Whether sums are right under a user's own `jit` too."""

ADVICE = (
    f"under your own jit or vmap, jaxlib {_FAULTY_JAXLIB} can get the large sums of your code wrong on a CPU. Import "
    f'glbjax before JAX computes anything, or set XLA_FLAGS="--{OPTION}=", or use a newer JAX'
)
