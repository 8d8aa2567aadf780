"""The compiled programs that start and advance a block of seeds."""

import contextlib
import functools
import re
import threading
import time
from collections.abc import Callable, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import cachetools
import jax
import jax.numpy as jnp
from jaxtyping import Array

from glbjax._backend import machine
from glbjax._backend.compiling import MOST_MAPS, compiler_options, memory_maps, tracing
from glbjax._backend.precision import numerics
from glbjax.core.environment import Environment
from glbjax.core.policy import Policy
from glbjax.rounds.jumps import run_of
from glbjax.rounds.loop import Carry, Plan, Record, Run

T = TypeVar("T")

STOPS = 32
"""The most rounds that one call records. Fewer are padded by repeats, so every call runs the same program."""

# Linux gives a process 65,530 memory maps, and XLA aborts past them. So the programs used longest ago are let go.
_ROOM = 30_000
KEPT = _ROOM // MOST_MAPS
"""At least this many programs stay compiled."""

# A batched LAPACK call spreads its matrices over XLA's thread pool and waits for them, often on a thread of that same
# pool. With such a call on every thread the process hangs for good (jaxlib 0.10.2), so these programs take turns.
_LAPACK_TURNS = threading.BoundedSemaphore(max(1, machine.cores() // 2))
_BATCHED_LAPACK = re.compile(r"@lapack_.* : \(tensor<\d+x\d+x\d")


def _map_seeds(
    fn: Callable[[Run, Any], T], env: Environment, policy: Policy, plan: Plan, seed: Array, indices: Array, carry: Any
) -> T:
    leaves, structure = jax.tree.flatten((env, policy))

    def one(leaves: list[Any], index: Array, own: Any) -> T:
        env, policy = jax.tree.unflatten(structure, leaves)
        return fn(run_of(env, policy, plan, seed, index), own)

    axes = [0 if varies else None for varies in plan.varying] or None
    return jax.vmap(one, (axes, 0, 0))(leaves, indices, carry)


class Executable:
    """A compiled program. A call gives its finished results, and the seconds that they took."""

    def __init__(self, lowered: Any, precision: str, options: dict[str, Any]) -> None:
        self._precision, self._calls_lapack = precision, bool(_BATCHED_LAPACK.search(lowered.as_text()))
        with numerics(precision):
            self._compiled = lowered.compile(options)

    def __call__(self, *arguments: Any) -> tuple[Any, float]:
        with numerics(self._precision), _LAPACK_TURNS if self._calls_lapack else contextlib.nullcontext():
            began = time.perf_counter()
            return jax.block_until_ready(self._compiled(*arguments)), time.perf_counter() - began


class Built(NamedTuple):
    start: Executable
    """Gives the carry before round 1."""
    advance: Executable
    """Also takes a carry, which it uses up, and the edges of `Run.advance`."""
    maps: int


class Programs:
    """Jitted functions for one platform, with a cache of their own.

    Attributes:
        outline: (env, policy, plan) -> one seed's carry and records. It is only traced, never compiled.
        block_outline: The same under `vmap`.
        traces: How often any of them has been traced.
        compiled: What `build` gave, for each pair of a job's signature and a device.
        code: For each signature with a user's code, the digests of what that last computed.
    """

    def __init__(self, platform: str, optimised: bool = True) -> None:
        self._platform, self._optimised = platform, optimised
        self.traces = 0
        self.forget()
        self.code: dict[Any, Any] = {}
        self._cache_lock = threading.Lock()
        self._locks: dict[Any, threading.Lock] = {}

        def play(run: Run, _: None = None) -> tuple[Carry, Record]:
            self.traces += 1
            return run.advance(run.start(), jnp.zeros(STOPS + 1, jnp.int32))

        def outline(env: Environment, policy: Policy, plan: Plan) -> tuple[Carry, Record]:
            return play(run_of(env, policy, plan, jnp.uint32(0), jnp.uint32(0)))

        def block_outline(env: Environment, policy: Policy, plan: Plan) -> tuple[Carry, Record]:
            return _map_seeds(play, env, policy, plan, jnp.uint32(0), jnp.arange(2, dtype=jnp.uint32), None)

        self.outline, self.block_outline = jax.jit(outline, static_argnums=2), jax.jit(block_outline, static_argnums=2)

    def get(self, key: Any, build: Callable[[], Built]) -> tuple[Built, float]:
        """The programs under a key, and the seconds that they took to build; 0 if they were at hand."""
        # Threads that miss the cache together would each compile.
        with self._locks.setdefault(key, threading.Lock()):
            with self._cache_lock:
                if key in (compiled := self.compiled):
                    return compiled[key], 0.0
            began, built = time.perf_counter(), build()
            with self._cache_lock:
                compiled[key] = built  # not self.compiled, which is another after `forget`
            return built, time.perf_counter() - began

    def forget(self) -> None:
        self.compiled: MutableMapping[Any, Built] = cachetools.LRUCache(_ROOM, lambda built: built.maps)

    def build(self, precision: str, plan: Plan, arguments: tuple[Any, ...], carry: Carry) -> Built:
        """The two programs of a block, given their `arguments` (env, policy, seed, indices) and one seed's carry."""

        def start(env: Environment, policy: Policy, seed: Array, indices: Array) -> Carry:
            return _map_seeds(lambda run, _: run.start(), env, policy, plan, seed, indices, None)

        def advance(env: Environment, policy: Policy, seed: Array, indices: Array, carry: Carry, edges: Array) -> Any:
            return _map_seeds(lambda run, own: run.advance(own, edges), env, policy, plan, seed, indices, carry)

        def like(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(shape, dtype, sharding=arguments[-1].sharding)

        self.traces += 1
        carry = jax.tree.map(lambda leaf: like((len(arguments[-1]), *leaf.shape), leaf.dtype), carry)
        options = compiler_options(self._platform, self._optimised, arguments[1]._draws_much)
        with numerics(precision), ThreadPoolExecutor(1) as pool:
            with tracing():
                lowered = jax.jit(advance, donate_argnums=4).lower(*arguments, carry, like((STOPS + 1,), jnp.int32))
                # XLA compiles the one while Python traces the other.
                second = pool.submit(Executable, lowered, precision, options)
                lowered = jax.jit(start, out_shardings=arguments[-1].sharding).lower(*arguments)
            first = Executable(lowered, precision, compiler_options(self._platform, False))
            return Built(first, second.result(), memory_maps(options))


shared_programs = functools.cache(Programs)
"""The programs that every simulation on a platform uses."""
