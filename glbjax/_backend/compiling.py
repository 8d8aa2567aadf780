"""How XLA is told to compile, as far as its version knows the options."""

import contextlib
import functools
import gc
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from glbjax._backend import faulty_sums, machine

MOST_MAPS = 1200
"""About the most memory maps that the programs of a built-in pairing hold."""
_LINES_FOR_A_MAP = 10  # measured on CPUs: 7 to 37, with either kind of emitter

_OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False}
_SKIPPED_PASSES = (
    "cpu-parallel-task-assigner",  # each core has a block, so splitting an operation only makes the cores wait
    "cse_barrier_expander",  # it would remove the barriers of `barriers.materialize` before they had any effect
    "reshape-mover",  # it never comes to rest, and takes a dozen other passes round with it
)
_CPU_OPTIONS = {
    # They compile in half the time. With the barriers, the solvers' code is at most a fifth slower.
    **_OLDER_EMITTERS,
    # XLA hands sums to a library that is up to 30 times slower on small shapes, and in jaxlib 0.10.2 gets some wrong.
    faulty_sums.OPTION: "",
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_parallel_codegen_split_count": 6,
    "xla_disable_hlo_passes": ",".join(_SKIPPED_PASSES),
}

keeps_barriers = jax.make_user_context(False)
"""Whether the code being traced will be compiled with these options. JAX's caches of traces tell the two apart."""
_occasion = jax.make_user_context(None)


def afresh(is_needed: bool) -> contextlib.AbstractContextManager[Any]:
    """For tracing with no help from JAX's caches, which know a function by its identity and not by what it reads.

    That takes a second or two more, so it is kept for users' code that JAX may have cached as a part of the whole.
    """
    return _occasion(uuid.uuid4().hex) if is_needed else contextlib.nullcontext()


@functools.cache
def _known(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda: None).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def compiler_options(platform: str, optimised: bool = True) -> dict[str, Any]:
    """The tuning for a platform. Code that hardly runs is best not `optimised`, which compiles sooner."""
    if platform != "cpu":
        return {}
    wanted = dict(_CPU_OPTIONS)
    if not optimised:
        wanted["xla_backend_optimization_level"] = 0
    return {name: value for name, value in wanted.items() if _known(name, value)}


def memory_maps(lowered_text: str) -> int:
    """About how many memory maps a program holds once it is compiled."""
    return lowered_text.count("\n") // _LINES_FOR_A_MAP


@contextlib.contextmanager
def tracing(platform: str | None = None) -> Iterator[None]:
    """For tracing code that will be compiled with `compiler_options` for a platform, by default this machine's."""
    # The garbage collector finds next to nothing here, and would take a quarter of the time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        with keeps_barriers(True), machine.traced_for(platform or machine.local_platform()):
            yield
    finally:
        if collecting:
            gc.enable()


@contextlib.contextmanager
def without_disk_cache() -> Iterator[None]:
    """For compiling that is to be timed. JAX reads the setting once, unless its cache is reset."""
    enabled = jax.config.values["jax_enable_compilation_cache"]
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()
    try:
        yield
    finally:
        jax.config.update("jax_enable_compilation_cache", enabled)
        compilation_cache.reset_cache()


def program(fn: Callable[..., Any], optimised: bool = True, **keywords: Any) -> Callable[..., Any]:
    """`jax.jit` with the options. It cannot be called while another function is traced."""

    @functools.cache
    def jitted(platform: str) -> Callable[..., Any]:
        return jax.jit(fn, compiler_options=compiler_options(platform, optimised), **keywords)

    @functools.wraps(fn)
    def call(*arguments: Any, **named: Any) -> Any:
        with tracing():
            return jitted(machine.platform())(*arguments, **named)

    return call
