"""A run's code: traced once for one seed, and compiled as the two programs that start and advance a block."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import cachetools
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from glbjax._backend import digests
from glbjax._backend.compiling import Executable
from glbjax._backend.split import Leaves, Split, Step, axes_of
from glbjax._backend.tracing import afresh, for_compiler, numerics
from glbjax.rounds import loop
from glbjax.rounds.loop import STOPS
from glbjax.rounds.spec import RunSpec, check_rows, row_buffers, survey
from glbjax.settings import Settings

_OUTLINES: MutableMapping[Any, "Outline"] = cachetools.LRUCache(128)
_TRACING = threading.RLock()


class Program(NamedTuple):
    """What an engine makes of a run. It takes and gives flat lists of arrays, which lead with the seeds.

    Attributes:
        start: From the leaves of the spec and the seeds' numbers, it gives what no round changes, and the carry.
        advance: From those two and `STOPS` + 1 edges, it gives the next carry, the records, and the seconds that it
            took. It uses the carry up.
        maps: About how many of the process's memory maps it holds.
        reserved_bytes: The device's memory that it takes beside its blocks.
        layout: Two processes whose layouts agree hold a carry in the same arrays.
    """

    start: Callable[[Leaves], tuple[Leaves, Leaves]]
    advance: Callable[[Leaves, Leaves, np.ndarray], tuple[Leaves, Leaves, float]]
    maps: int
    reserved_bytes: int = 0
    layout: str = ""


class Outline:
    """One seed's run, traced. Specs that differ only in real values share one.

    Attributes:
        survey: What the environment is like.
        split: The traced code, with the shapes of its carry and of a record.
        absent: Why each metric that the policy cannot give is absent.
        keeps_rows: Whether the policy keeps a row for every step.
        digest: That of the code. It holds the horizon only if the code reads it, so horizons can share programs.
        reads_from_python: Whether the results depend on a callback, which no digest can see into.
        identity: Outlines with the same one share their programs.
    """

    def __init__(self, spec: RunSpec, settings: Settings) -> None:
        self.survey = survey(spec)
        self.precision = spec.precision
        self._shapes = shapes_of(spec)
        self._platform = settings.hardware.platform
        self._occasion: str | None = None
        self.split = self.traced_for(self._platform)
        # JAX may have cached a user's jitted helper, or a solver's trace that holds a user's family.
        has_users_part = digests.is_foreign(spec) and any(map(digests.has_users_part, self._code()))
        if has_users_part or digests.is_foreign(self.survey.problem.family):
            self._occasion = settings.occasion
            self.split = self.traced_for(self._platform)
        code = self._code()
        if has_users_part:  # it may have a rule of its own for `vmap`
            code = [part.jaxpr for part in self.block_code(self.varying(), seeds=2)]
        check_rows(spec, self.split.state.state)
        self.keeps_rows = bool(row_buffers(self.split.state.state, spec.decisions or spec.horizon))
        self.digest = digests.digest([*map(digests.of_program, code), *self.shapes])
        self.reads_from_python = any(map(digests.reads_from_python, code))
        self.identity = (self.digest, settings.occasion if any(map(digests.calls_python, code)) else None)

    def _code(self) -> list[Any]:
        return [self.split.start, self.split.step]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """For each metric that the policy can give, the shape of one value."""
        return {name: value.shape for name, value in self.split.record.readings.items()}

    def varying(self, of_spec: Sequence[bool] = ()) -> list[bool]:
        """Which of a block's arguments have an axis of seeds: those leaves of the spec, and the seeds' numbers."""
        return [*(of_spec or [False] * len(jax.tree.leaves(self._shapes))), True]

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """The settings under which its code is traced and transformed."""
        with numerics(self.precision), for_compiler(self._platform), afresh(self._occasion):
            yield

    def traced_for(self, platform: str) -> Split:
        """The run with its rounds written for a platform. The methods of a user's class always run anew."""

        def begin(spec: RunSpec, index: Array) -> tuple[loop.Carry, Step]:
            run, carry, self.absent = loop.start(spec, index)
            return carry, functools.partial(loop.stretch, run)

        with self.tracing():
            return Split(begin, (self._shapes, jax.ShapeDtypeStruct((), jnp.uint32)), platform)

    def block_code(self, varying: Sequence[bool], seeds: int, sharding: Any = None) -> tuple[Any, Any]:
        """XLA's `start` and `advance` for a block, as `jax.jit(...).trace` gives them."""
        split = self.split

        def placed(one: Any, has_seeds: bool = True) -> jax.ShapeDtypeStruct:
            shape = (seeds, *one.shape) if has_seeds else one.shape
            return jax.ShapeDtypeStruct(shape, one.dtype, weak_type=one.weak_type, sharding=sharding)

        def advance(constants: Leaves, carry: Leaves, edges: Array) -> tuple[Leaves, Leaves]:
            return loop.advance(functools.partial(split.stepped, constants), carry, edges)

        with self.tracing():
            own = split.own(varying, seeds)
            arguments = split.block_arguments(varying, seeds, sharding)
            constants = arguments + list(map(placed, split.drawn, own))
            carry = list(map(placed, jax.tree.leaves(split.state)))
            edges = jax.ShapeDtypeStruct((STOPS + 1,), jnp.int32, sharding=sharding)
            of_block = jax.vmap(advance, (axes_of([*varying, *own]), 0, None))
            return (
                jax.jit(split.block_start(varying, own), out_shardings=sharding).trace(arguments),
                jax.jit(of_block, donate_argnums=1).trace(constants, carry, edges),
            )


def shapes_of(spec: RunSpec) -> RunSpec:
    with numerics(spec.precision):
        types = jax.tree.map(jax.typeof, spec)
    return jax.tree.map(lambda one: jax.ShapeDtypeStruct(one.shape, one.dtype, weak_type=one.weak_type), types)


def outline_of(spec: RunSpec, settings: Settings) -> Outline:
    """A user's code is traced anew in each call of `gb.simulate`, and the package's own only once."""
    leaves, structure = jax.tree.flatten(shapes_of(spec))
    key = (structure, *leaves, settings.hardware.platform, settings.occasion if digests.is_foreign(spec) else None)
    with _TRACING:
        if key not in _OUTLINES:
            _OUTLINES[key] = Outline(spec, settings)
        return _OUTLINES[key]


def for_xla(outline: Outline, varying: Sequence[bool], seeds: int, device: Any, optimised: bool) -> Program:
    """The programs of XLA's engine, for a block of that many seeds."""
    start_code, advance_code = outline.block_code(varying, seeds, jax.sharding.make_single_device_sharding(device))
    with ThreadPoolExecutor(1) as pool:
        with outline.tracing():
            # XLA compiles the one while Python lowers the other.
            compiling = pool.submit(Executable, advance_code.lower(), outline.precision, device.platform, optimised)
            lowered = start_code.lower()
        starting = Executable(lowered, outline.precision, device.platform, optimised=False)
        advancing = compiling.result()

    def start(arguments: Leaves) -> tuple[Leaves, Leaves]:
        (drawn, carry), _ = starting(arguments)
        return arguments + drawn, carry

    def advance(constants: Leaves, carry: Leaves, edges: np.ndarray) -> tuple[Leaves, Leaves, float]:
        (carry, records), seconds = advancing(constants, carry, edges)
        return carry, records, seconds

    return Program(start, advance, starting.maps + advancing.maps)
