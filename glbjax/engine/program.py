"""A run's code: traced once for one seed, and compiled as the two programs that start and advance a block."""

import contextlib
import functools
import importlib
import itertools
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import cachetools
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from glbjax._backend import digests, disk, keys
from glbjax._backend.executable import Executable, executable, hardware_of
from glbjax._backend.parts import Routine, in_parts
from glbjax._backend.split import Leaves, Split, Step, axes_of
from glbjax._backend.tracing import afresh, explained, for_compiler, numerics, without_collecting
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
        layout: Two processes whose layouts agree hold a carry in the same arrays. None if it is not held in arrays.
    """

    start: Callable[[Leaves], tuple[Leaves, Leaves]]
    advance: Callable[[Leaves, Leaves, np.ndarray], tuple[Leaves, Leaves, float]]
    maps: int
    reserved_bytes: int = 0
    layout: str | None = ""


class Outline:
    """One seed's run, traced. Specs that differ only in real values share one. A pickle of it lacks the code.

    Attributes:
        survey: What the environment is like.
        carry: The shapes of what passes from step to step. `record` has those of a record.
        absent: Why each metric that the policy cannot give is absent.
        keeps_rows: Whether the policy keeps a row for every step.
        digest: That of the code. It holds the horizon only if the code reads it, so horizons can share programs.
        reads_from_python: Whether the results depend on a callback, which no digest can see into.
        identity: Outlines with the same one share their programs. Each one that calls Python has its own.
    """

    def __init__(self, spec: RunSpec, settings: Settings) -> None:
        self.survey = survey(spec)
        self.precision = spec.precision
        self._shapes = shapes_of(spec)
        self._platform = settings.hardware.platform
        # JAX may have cached a trace that holds a user's family, a replaced part of the package, or a jitted helper.
        may_be_stale = digests.is_foreign(self.survey.problem.family) or package_at(settings.occasion) is None
        self._occasion = settings.occasion if may_be_stale else None
        has_users_part = self._retrace_for_users_parts(settings.occasion)
        code = self._code()
        if has_users_part:  # it may have a rule of its own for `vmap`
            code = self.block_code(seeds=2)
        self.carry = self.split.state
        self.record = self.split.record
        check_rows(spec, self.carry.state)
        self.keeps_rows = bool(row_buffers(self.carry.state, spec.decisions or spec.horizon))
        self.digest = digests.digest([*map(digests.of_program, code), *self.shapes])
        self.reads_from_python = any(map(digests.reads_from_python, code))
        self.identity = (self.digest, uuid.uuid4().hex if any(map(digests.calls_python, code)) else None)

    def _retrace_for_users_parts(self, occasion: str) -> bool:
        """Whether the code has a part of the user's. If so, it is traced with no help from JAX's caches."""
        has_users_part = digests.is_foreign(self._shapes) and any(map(digests.has_users_part, self._code()))
        if has_users_part and self._occasion is None:
            self._occasion = occasion
            self.split = self.traced_for(self._platform)
        return has_users_part

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "split"}

    @functools.cached_property
    def split(self) -> Split:
        """The traced code."""
        return self.traced_for(self._platform)

    def _code(self) -> list[Any]:
        return [self.split.start, self.split.step]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """For each metric that the policy can give, the shape of one value."""
        return {name: value.shape for name, value in self.record.readings.items()}

    def varying(self, of_spec: Sequence[bool] = ()) -> list[bool]:
        """Which of a block's arguments have an axis of seeds: those leaves of the spec, and the seeds' numbers."""
        return [*(of_spec or [False] * len(jax.tree.leaves(self._shapes))), True]

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """The settings under which its code is traced and transformed."""
        with numerics(self.precision), for_compiler(self._platform), afresh(self._occasion), explained():
            yield

    def traced_for(self, platform: str) -> Split:
        """The run with its rounds written for a platform. The methods of a user's class always run anew."""

        def begin(spec: RunSpec, index: Array) -> tuple[loop.Carry, Step]:
            run, carry, self.absent = loop.start(spec, index)
            return carry, functools.partial(loop.stretch, run)

        with self.tracing():
            return Split(begin, (self._shapes, jax.ShapeDtypeStruct((), jnp.uint32)), platform)

    def start_code(self, varying: Sequence[bool], seeds: int) -> Any:
        """The jaxpr that starts a block."""
        with self.tracing():
            start = self.split.block_start(varying, self.split.own(varying, seeds))
            return jax.make_jaxpr(start)(self.split.block_arguments(varying, seeds))

    def advance_code(self, varying: Sequence[bool], seeds: int, stops: int = STOPS) -> Any:
        """The jaxpr that advances a block past this many stops. One stop needs no loop."""
        split = self.split

        def of_block(one: Any, has_seeds: bool = True) -> jax.ShapeDtypeStruct:
            shape = (seeds, *one.shape) if has_seeds else one.shape
            return jax.ShapeDtypeStruct(shape, one.dtype, weak_type=one.weak_type)

        def advance(constants: Leaves, carry: Leaves, edges: Array) -> tuple[Leaves, Leaves]:
            step = functools.partial(split.stepped, constants)
            return step(carry, edges) if stops == 1 else loop.advance(step, carry, edges)

        with self.tracing():
            own = split.own(varying, seeds)
            constants = split.block_arguments(varying, seeds) + list(map(of_block, split.drawn, own))
            carry = list(map(of_block, jax.tree.leaves(split.state)))
            edges = jax.ShapeDtypeStruct((stops + 1,), jnp.int32)
            return jax.make_jaxpr(jax.vmap(advance, (axes_of([*varying, *own]), 0, None)))(constants, carry, edges)

    def block_code(self, seeds: int) -> list[Any]:
        return [self.start_code(self.varying(), seeds), self.advance_code(self.varying(), seeds)]


def shapes_of(spec: RunSpec) -> RunSpec:
    with numerics(spec.precision):
        types = jax.tree.map(jax.typeof, spec)
    return jax.tree.map(lambda one: jax.ShapeDtypeStruct(one.shape, one.dtype, weak_type=one.weak_type), types)


@functools.lru_cache(1)
def package_at(occasion: str) -> str | None:
    """`digests.of_package`, which is taken to stay the same within one call."""
    return digests.of_package()


def _kept(package: str | None, key: list[Any], build: Callable[[], Any]) -> Any:
    """For what follows from the key and from the package's own code, and so needs no tracing the next time."""
    return build() if package is None else disk.kept([package, *key], build)


def outline_of(spec: RunSpec, settings: Settings) -> Outline:
    """A user's code is traced anew in each call of `gb.simulate`, and the package's own only once."""
    shapes = shapes_of(spec)
    leaves, structure = jax.tree.flatten(shapes)
    package = None if digests.is_foreign(spec) else package_at(settings.occasion)
    platform = settings.hardware.platform
    key = (structure, *leaves, platform, settings.occasion if package is None else None)
    build = functools.partial(Outline, spec, settings)
    with _TRACING, without_collecting():
        if key not in _OUTLINES:
            _OUTLINES[key] = _kept(package, [package and pickle.dumps(shapes), platform], build)
        return _OUTLINES[key]


def _compiled(
    outline: Outline, varying: Sequence[bool], seeds: int, device: Any, is_draft: bool
) -> tuple[Routine, Any]:
    """The code that starts a block, and that which advances it."""
    code = outline.advance_code(varying, seeds, 1 if is_draft else STOPS)

    def advancing() -> Routine | Executable:
        with numerics(outline.precision):
            if is_draft:
                return in_parts(code, device, optimises_calls=True)
            before_edges = len(code.in_avals) - 1
            carried = range(before_edges - len(jax.tree.leaves(outline.carry)), before_edges)
            return executable(code, device, donated=carried)

    with ThreadPoolExecutor(1) as pool:
        advance = pool.submit(advancing)  # it takes XLA the longest, and Python does the rest meanwhile
        start = in_parts(outline.start_code(varying, seeds), device)
        _import_xarray()
        return start, advance.result()


def _import_xarray() -> None:
    """The results will need it, and it is best imported while XLA is busy and Python is not."""
    importlib.import_module("xarray")


def by_stretches(play: Callable[[np.ndarray], Leaves], edges: np.ndarray) -> tuple[Leaves, float]:
    """The records and the seconds of `Program.advance`, where Python asks a block to `play` from edge to edge."""
    began = time.perf_counter()
    records: list[Leaves] = []
    for done, last in itertools.pairwise(edges):
        played = play(np.array([done, last])) if last > done else records[-1]
        records.append(list(map(keys.to_numpy, played)))
    return [np.stack(leaves, axis=1) for leaves in zip(*records, strict=True)], time.perf_counter() - began


def for_xla(outline: Outline, varying: Sequence[bool], seeds: int, device: Any, is_draft: bool) -> Program:
    """The programs of a block of that many seeds. Those of a draft are in parts, which are not optimised."""
    key = [outline.identity, list(varying), seeds, hardware_of(device), is_draft]
    package = digests.of_package()
    with numerics(outline.precision), without_collecting(), ThreadPoolExecutor(1) as pool:
        if disk.has([package, *key]):
            pool.submit(_import_xarray)
        build = functools.partial(_compiled, outline, varying, seeds, device, is_draft)
        starting, advancing = _kept(package, key, build)
    n_carried = len(jax.tree.leaves(outline.carry))

    def start(arguments: Leaves) -> tuple[Leaves, Leaves]:
        arguments = jax.device_put(arguments, device)
        # The carry is used up, so it must share no array with a constant, or with itself.
        values = jax.device_put(starting(*arguments), device, may_alias=starting.is_fresh)
        return arguments + values[:-n_carried], values[-n_carried:]

    def advance(constants: Leaves, carry: Leaves, edges: np.ndarray) -> tuple[Leaves, Leaves, float]:
        values, seconds = advancing(*constants, *carry, edges)
        return values[:n_carried], values[n_carried:], seconds

    def advance_draft(constants: Leaves, carry: Leaves, edges: np.ndarray) -> tuple[Leaves, Leaves, float]:
        carry = list(carry)

        def play(two_edges: np.ndarray) -> Leaves:
            values = advancing(*constants, *carry, two_edges)
            carry[:] = values[:n_carried]
            return values[n_carried:]

        with numerics(outline.precision):
            return carry, *by_stretches(play, edges)

    return Program(start, advance_draft if is_draft else advance, starting.maps + advancing.maps)
