"""The compiled programs that start and advance a block of seeds."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import cachetools
import jax
import jax.numpy as jnp
from jaxtyping import Array

from glbjax._backend.compiling import MOST_MAPS, tracing
from glbjax._backend.executable import Executable
from glbjax._backend.machine import Hardware
from glbjax._backend.precision import numerics
from glbjax.rounds.jumps import run_of
from glbjax.rounds.loop import STOPS, Carry, Plan, Record, Run, Setup

T = TypeVar("T")

# Linux gives a process 65,530 memory maps, and XLA aborts past them. So the programs used longest ago are let go.
_ROOM = 30_000
KEPT = _ROOM // MOST_MAPS
"""About the fewest pairings whose programs stay compiled."""


def _map_seeds(fn: Callable[[Run, Any], T], setup: Setup, plan: Plan, seed: Any, indices: Array, carry: Any) -> T:
    leaves, structure = jax.tree.flatten(setup)

    def one(own_leaves: list[Any], index: Array, own_carry: Any) -> T:
        return fn(run_of(jax.tree.unflatten(structure, own_leaves), plan, seed, index), own_carry)

    axes = [0 if varies else None for varies in plan.varying] if plan.varying else None
    return jax.vmap(one, (axes, 0, 0))(leaves, indices, carry)


class Built(NamedTuple):
    start: Executable
    """Takes (setup, seed, indices), and gives the carry before round 1."""
    advance: Any
    """Also takes a carry, which it uses up, and the edges of `Run.advance`. It is XLA's, or a kernel."""


def _room_for(built: Built) -> int:
    """A cache refuses what is larger than itself, so a huge program counts as filling it."""
    return min(built.start.maps + built.advance.maps, _ROOM)


class Programs:
    """Jitted functions with a cache of their own, for one platform; by default this machine's.

    Attributes:
        outline: (setup, plan) -> one seed's carry and records. It is only traced, never compiled.
        block_outline: The same under `vmap`, over a number of seeds.
        traces: How often any of them has been traced.
        compiled: What `build` gave, for each pair of a pairing's signature and a device.
        translations: For each traced code that the kernel engine was given, its C++, or why it has none.
        code: For each signature with a user's code, the digest of what that last computed.
    """

    def __init__(self, platform: str | None = None, optimised: bool = True) -> None:
        self._platform = platform
        self._optimised = optimised
        self.traces = 0
        self.forget()
        self.code: dict[Any, Any] = {}
        self._cache_lock = threading.Lock()
        self._translating = threading.Lock()
        self._locks: dict[Any, threading.Lock] = {}

        def play(run: Run, _: None = None) -> tuple[Carry, Record]:
            self.traces += 1
            return run.advance(run.start(), jnp.zeros(STOPS + 1, jnp.int32))

        def outline(setup: Setup, plan: Plan) -> tuple[Carry, Record]:
            return play(run_of(setup, plan, 0, 0))

        def block_outline(setup: Setup, plan: Plan, seeds: int = 2) -> tuple[Carry, Record]:
            return _map_seeds(play, setup, plan, 0, jnp.arange(seeds, dtype=jnp.uint32), None)

        self.outline = jax.jit(outline, static_argnums=1)
        self.block_outline = jax.jit(block_outline, static_argnums=(1, 2))

    @contextlib.contextmanager
    def tracing(self, precision: str) -> Iterator[None]:
        """The settings under which these functions are traced."""
        with numerics(precision), tracing(self._platform):
            yield

    def get(self, key: Any, build: Callable[[], Built]) -> tuple[Built, float]:
        """The programs under a key, and the seconds that they took to build; 0 if they were at hand."""
        # Threads that miss the cache together would each compile.
        with self._locks.setdefault(key, threading.Lock()):
            compiled = self.compiled  # `forget` may put another in its place meanwhile
            with self._cache_lock:
                if key in compiled:
                    return compiled[key], 0.0
            began = time.perf_counter()
            built = build()
            with self._cache_lock:
                compiled[key] = built
            return built, time.perf_counter() - began

    def drop(self, key: Any) -> None:
        with self._cache_lock:
            self.compiled.pop(key, None)

    def forget(self) -> None:
        self.compiled: MutableMapping[Any, Built] = cachetools.LRUCache(_ROOM, _room_for)
        self.translations: MutableMapping[Any, Any] = cachetools.LRUCache(4 * KEPT)

    def translation(self, key: Any, precision: str, setup: Setup, plan: Plan) -> Any:
        """The kernel engine's translation of a run, or else a text that says what in it a kernel cannot do."""
        from glbjax.engine import kernels

        with self._translating:
            translations = self.translations  # `forget` may put another in its place meanwhile
            if key not in translations:
                try:
                    with self.tracing(precision):
                        translations[key] = kernels.translate(setup, plan)
                except kernels.Unsupported as error:
                    translations[key] = str(error)
                except Exception as error:  # the same code has been traced for XLA, so the fault is the translator's
                    translations[key] = f"this code, on which its translator failed with {error!r}"
            return translations[key]

    def build(self, precision: str, plan: Plan, arguments: tuple[Any, ...], carry: Carry, device: Any) -> Built:
        """The two programs of a block, given their `arguments` (setup, seed, indices) and one seed's carry."""

        def start(setup: Setup, seed: Array, indices: Array) -> Carry:
            return _map_seeds(lambda run, _: run.start(), setup, plan, seed, indices, None)

        def advance(setup: Setup, seed: Array, indices: Array, carry: Carry, edges: Array) -> tuple[Carry, Record]:
            return _map_seeds(lambda run, own: run.advance(own, edges), setup, plan, seed, indices, carry)

        self.traces += 1
        _, _, indices = arguments

        def on_device(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(shape, dtype, sharding=indices.sharding)

        carries = jax.tree.map(lambda leaf: on_device((len(indices), *leaf.shape), leaf.dtype), carry)
        edges = on_device((STOPS + 1,), jnp.int32)
        with numerics(precision), ThreadPoolExecutor(1) as pool:
            with tracing(self._platform):
                lowered = jax.jit(advance, donate_argnums=3).lower(*arguments, carries, edges)
                # XLA compiles the one while Python traces the other.
                advancing = pool.submit(Executable, lowered, precision, device, self._optimised)
                lowered = jax.jit(start, out_shardings=indices.sharding).lower(*arguments)
            return Built(Executable(lowered, precision, device, optimised=False), advancing.result())


@functools.cache
def shared_programs(hardware: Hardware) -> Programs:
    """The programs that every simulation on a kind of device uses. What is traced differs between kinds."""
    return Programs(hardware.platform)
