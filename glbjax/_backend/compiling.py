"""How XLA is told to compile, and the one cache of compiled code."""

import contextlib
import functools
import re
import threading
import time
import uuid
from collections.abc import Callable, Hashable, Iterator, MutableMapping
from typing import Any, TypeVar

import cachetools
import jax
from jax import lax
from jax.experimental.compilation_cache import compilation_cache

from glbjax._backend import digests, faulty_sums, machine
from glbjax._backend.tracing import afresh, current, for_compiler, numerics
from glbjax.errors import InputError
from glbjax.validation import is_traced

T = TypeVar("T")

# Linux gives a process 65,530 memory maps, and XLA aborts past them. So the programs used longest ago are let go.
_ROOM = 30_000
KEPT = 25
"""About the fewest pairings whose programs stay compiled, since those of a built-in one hold up to 1,200 maps."""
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

# A batched LAPACK call spreads its matrices over XLA's thread pool and waits for them, often on a thread of that same
# pool. With such a call on every thread the process hangs for good, so these programs take turns.
_HANGS = jax.__version_info__ < (0, 12, 2)
_LAPACK_TURNS = threading.BoundedSemaphore(max(1, machine.cores() // 2))
_BATCHED_LAPACK = re.compile(r"@lapack_.* : \(tensor<\d+x\d+x\d")

# A cache refuses what is larger than itself, so a huge program counts as filling it.
_COMPILED: MutableMapping[Hashable, Any] = cachetools.LRUCache(_ROOM, lambda code: min(code.maps + 1, _ROOM))
_CHANGING = threading.Lock()
_BUILDING: dict[Hashable, threading.Lock] = {}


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


class Executable:
    """Compiles lowered code for a platform. Several threads may call it at once.

    Attributes:
        compiled: The program itself.
        maps: About how many of the process's memory maps it holds.
    """

    def __init__(self, lowered: Any, precision: str, platform: str, optimised: bool = True) -> None:
        text = lowered.as_text()
        self.maps = text.count("\n") // _LINES_FOR_A_MAP
        self._precision = precision
        self._takes_turns = _HANGS and bool(_BATCHED_LAPACK.search(text))
        with numerics(precision):
            self.compiled = lowered.compile(compiler_options(platform, optimised))

    def __call__(self, *arguments: Any) -> tuple[Any, float]:
        """The finished results, and the seconds that they took."""
        turn = _LAPACK_TURNS if self._takes_turns else contextlib.nullcontext()
        with numerics(self._precision), turn:
            began = time.perf_counter()
            results = jax.block_until_ready(self.compiled(*arguments))
            return results, time.perf_counter() - began


def cached(key: Hashable, build: Callable[[], T], again: bool = False) -> tuple[T, float]:
    """The code under a key, and the seconds that it took to build; 0 if it was at hand. It must say its `maps`."""
    key = (key, jax.config.values["jax_disable_most_optimizations"])
    # Threads that miss the cache together would each compile.
    with _BUILDING.setdefault(key, threading.Lock()):
        with _CHANGING:
            if key in _COMPILED and not again:
                return _COMPILED[key], 0.0
        began = time.perf_counter()
        code = build()
        with _CHANGING:
            _COMPILED[key] = code
        return code, time.perf_counter() - began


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


def program(fn: Callable[..., Any], **keywords: Any) -> Callable[..., Any]:
    """`jax.jit` with the options. It cannot be called while another function is traced."""

    @functools.cache
    def jitted(platform: str) -> Callable[..., Any]:
        return jax.jit(fn, compiler_options=compiler_options(platform), **keywords)

    @functools.wraps(fn)
    def call(*arguments: Any, **named: Any) -> Any:
        with for_compiler():
            return jitted(machine.platform())(*arguments, **named)

    return call


def is_staged() -> bool:
    """Whether operations are being recorded, as under `jit`, and not run."""
    return is_traced(lax.add(0, 0))


def traced(fn: Callable[..., Any], *arguments: Any, has_own_family: bool = False) -> tuple[Any, str | None]:
    """What `jax.jit(fn).trace` gives for the code as it stands now, and the value of `afresh` that this took.

    JAX keys its caches on classes, and so would miss a user's redefined helper or global. `has_own_family` says that
    the solvers' cached traces may hold such code.
    """
    if not digests.is_foreign(arguments):
        return jax.jit(fn).trace(*arguments), None
    found = jax.jit(functools.partial(fn)).trace(*arguments)
    if not (has_own_family or digests.has_users_part(found.jaxpr)):
        return found, None
    occasion = uuid.uuid4().hex
    with afresh(occasion):
        return jax.jit(functools.partial(fn)).trace(*arguments), occasion


def call(fn: Callable[..., T], *arguments: Any, optimised: bool = False, has_own_family: bool = False) -> T:
    """`fn(*arguments)` for the code as it stands now. It is compiled with our options, except under a user's `jit`."""
    is_direct = not is_staged() and not is_traced(arguments)
    with for_compiler() if is_direct else contextlib.nullcontext():
        code, occasion = traced(fn, *arguments, has_own_family=has_own_family)
    # A user's function may hold a value that is being traced, which the code then takes as one more argument.
    if not is_direct or len(code.jaxpr.in_avals) > len(jax.tree.leaves(arguments)) or is_traced(code.jaxpr.consts):
        is_foreign = digests.is_foreign(arguments)
        if is_foreign and machine.platform() == machine.CPU and not faulty_sums.ARE_RIGHT:
            raise InputError(faulty_sums.ADVICE)
        with afresh(occasion):
            return jax.jit(functools.partial(fn) if is_foreign else fn)(*arguments)

    def build() -> Executable:
        return Executable(code.lower(), current(), machine.local_platform(), optimised)

    key = (digests.of_program(code.jaxpr), code.in_tree, code.out_tree, machine.devices()[0], optimised)
    executable = build() if digests.calls_python(code.jaxpr) else cached(key, build)[0]
    results, _ = executable(*arguments)
    return results
