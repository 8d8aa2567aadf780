"""XLA's compiled code for one traced computation, which is found by its digest in memory or on disk."""

import contextlib
import functools
import re
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.experimental.compilation_cache import compilation_cache
from jax.extend import core
from jaxlib import xla_client

from glbjax._backend import digests, disk, faulty_sums, machine
from glbjax._backend.tracing import current, numerics

_LINES_FOR_A_MAP = 10  # measured on CPUs: 7 to 37, with either kind of emitter

_SKIPPED_PASSES = (
    "cpu-parallel-task-assigner",  # each core has a block, so splitting an operation only makes the cores wait
    "cse_barrier_expander",  # it would remove the barriers of `materialize` before they had any effect
    "reshape-mover",  # it never comes to rest, and takes a dozen other passes round with it
)
_CPU_OPTIONS = {
    # The older emitters compile in half the time. With the barriers, the solvers' code is at most a fifth slower.
    "xla_cpu_use_fusion_emitters": False,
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

_IN_USE = weakref.WeakValueDictionary[str, "Executable"]()
_BUILDING = weakref.WeakValueDictionary[str, Any]()
_LOWERING = threading.RLock()
"""Lowering holds the GIL, so threads gain nothing by sharing it. If they take turns, the first reaches XLA sooner."""
_from_scratch = threading.Event()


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
    """It takes and gives flat lists of arrays. Several threads may call it at once. A pickle of it is only its key.

    Attributes:
        compiled: The program itself.
        maps: About how many of the process's memory maps it holds.
    """

    def __init__(self, compiled: Any, maps: int, takes_turns: bool, name: tuple[Any, ...] | None) -> None:
        self.compiled = compiled
        self.maps = maps
        self._takes_turns = takes_turns
        self._name = name
        self._precision = current()

    def __call__(self, *arguments: Any) -> tuple[Any, float]:
        """The finished results, and the seconds that they took."""
        turn = _LAPACK_TURNS if self._takes_turns else contextlib.nullcontext()
        with numerics(self._precision), turn:
            began = time.perf_counter()
            results = jax.block_until_ready(self.compiled(*arguments))
            return results, time.perf_counter() - began

    def begin(self, *arguments: Any) -> Any:
        """The results, which need not be finished. The caller must be in its precision."""
        return self(*arguments)[0] if self._takes_turns else self.compiled(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._name is None:
            raise TypeError("code that calls back into Python cannot be kept")
        return _found, self._name


def _found(key: str, platform: str, number: int) -> Executable:
    """It raises LookupError unless the code is in use or on disk."""
    if (found := _IN_USE.get(key)) is not None:
        return found
    stored = disk.read([key])
    if stored is None:
        raise LookupError(key)
    (content, takes, gives), maps, takes_turns, has_libraries = stored
    (device,) = [one for one in jax.local_devices(backend=platform) if one.id == number]
    if has_libraries:  # JAX loads LAPACK when it first lowers a call of it
        jax.jit(jax.lax.linalg.cholesky).lower(np.eye(1, dtype=np.float32))
    try:
        compiled = serialize_executable.deserialize_and_load(content, takes, gives, device.client, [device])
    except Exception as error:
        raise LookupError(key) from error
    return _IN_USE.setdefault(key, Executable(compiled, maps, takes_turns, (key, platform, number)))


def _built(code: Any, device: Any, optimised: bool, donated: Sequence[int], key: str | None) -> Executable:
    places = {}
    if jax.local_devices() != [device]:
        places = dict.fromkeys(["in_shardings", "out_shardings"], jax.sharding.make_single_device_sharding(device))
    shapes = [jax.ShapeDtypeStruct(one.shape, one.dtype, weak_type=one.weak_type) for one in code.in_avals]
    run = core.jaxpr_as_fun(code)
    with _LOWERING:
        lowered = jax.jit(lambda *given: run(*given), donate_argnums=donated, **places).lower(*shapes)  # type: ignore[call-overload]
        text = lowered.as_text()
        options = compiler_options(device.platform, optimised)
    compiled = lowered.compile(options)
    facts = (text.count("\n") // _LINES_FOR_A_MAP, _HANGS and bool(_BATCHED_LAPACK.search(text)))
    if key is None:
        return Executable(compiled, *facts, None)
    # Code that has come from JAX's own cache cannot be written out again.
    if disk.is_on() and jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(Exception):
            disk.write([key], (serialize_executable.serialize(compiled), *facts, "custom_call" in text))
    built = _IN_USE[key] = Executable(compiled, *facts, (key, device.platform, device.id))
    return built


@functools.cache
def hardware_of(device: Any) -> list[Any]:
    """All that compiled code assumes of a device, such as its processor's instructions."""
    try:
        features = xla_client.get_topology_for_devices([device]).fingerprint()
    except jax.errors.JaxRuntimeError:  # a backend need not describe itself
        features = None
    return [device.platform, device.id, device.device_kind, device.client.platform_version, features]


def executable(code: Any, device: Any, optimised: bool = True, donated: Sequence[int] = ()) -> Executable:
    """That of a closed jaxpr, in the present precision. It uses up the arguments whose places are `donated`."""
    if digests.calls_python(code):
        return _built(code, device, optimised, donated, None)
    optimised &= not jax.config.read("jax_disable_most_optimizations")
    how = [current(), optimised, list(donated), _CPU_OPTIONS, *hardware_of(device)]
    key = digests.digest([digests.of_program(code), *how])
    # Threads that miss it together would each compile.
    with _BUILDING.setdefault(key, threading.Condition()):
        if not is_from_scratch():
            with contextlib.suppress(LookupError):
                return _found(key, device.platform, device.id)
        return _built(code, device, optimised, donated, key)


def is_from_scratch() -> bool:
    return _from_scratch.is_set()


@contextlib.contextmanager
def from_scratch() -> Iterator[None]:
    """For compiling that is to be timed, with no help from any cache. JAX reads its setting again only when reset."""
    enabled = disk.is_on()
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()
    _from_scratch.set()
    try:
        yield
    finally:
        _from_scratch.clear()
        jax.config.update("jax_enable_compilation_cache", enabled)
        compilation_cache.reset_cache()
