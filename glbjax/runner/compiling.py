"""How XLA is told to compile, as far as its version knows the options."""

import contextlib
import functools
import gc
from collections.abc import Iterator
from typing import Any

import jax

_OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False}
_SKIPPED_PASSES = (
    "cpu-parallel-task-assigner",  # each core has a block, so splitting an operation only makes the cores wait
    "cse_barrier_expander",  # it would remove the barriers of `batching.settled` before they had any effect
    "reshape-mover",  # it never comes to rest, and takes a dozen other passes round with it
)
_CPU_OPTIONS = {
    # They compile in half the time. With the barriers, their code is about as fast.
    **_OLDER_EMITTERS,
    # XLA hands reductions to a library that is up to 30 times slower on these small shapes.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_parallel_codegen_split_count": 6,
    "xla_disable_hlo_passes": ",".join(_SKIPPED_PASSES),
}


@functools.cache
def _known(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda: None).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def compiler_options(platform: str, optimised: bool = True) -> dict[str, Any]:
    """The tuning for a platform. Code that hardly runs is best not `optimised`, which compiles sooner."""
    wanted = _CPU_OPTIONS | {"xla_backend_optimization_level": 3 if optimised else 0} if platform == "cpu" else {}
    return {name: value for name, value in wanted.items() if _known(name, value)}


def memory_maps(platform: str) -> int:
    """About how many a compiled program holds."""
    return 600 if platform == "cpu" and not _OLDER_EMITTERS.keys() <= compiler_options(platform).keys() else 200


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Holds off the garbage collector, whose searches find next to nothing and take a quarter of a trace's time."""
    if enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
