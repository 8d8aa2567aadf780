"""Blocks of seeds, which are played in calls that are short enough for a progress bar and for Ctrl-C.

Where the calls end depends on the clock, but the results do not: every call runs the same program.
"""

import math
import time
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from glbjax._backend import compiling, keys, machine
from glbjax._backend.digests import digest
from glbjax._backend.tracing import numerics
from glbjax.engine.checkpoint import Checkpoint, Position
from glbjax.engine.job import Job
from glbjax.engine.program import Program, for_xla
from glbjax.errors import InputError
from glbjax.metrics import standard
from glbjax.protocol.metric import jump_rule
from glbjax.results.store import Arrays, DiskStore, Store
from glbjax.rounds.loop import STOPS, Record
from glbjax.rounds.record import at_rounds
from glbjax.rounds.spec import MOST_STEPS

_SEGMENT_SECONDS = 0.25


class Portion(NamedTuple):
    """Some consecutive seeds of one job, which are stored together."""

    job: Job
    number: int

    @property
    def wanted_seeds(self) -> int:
        """Those that were asked for. The rest of a job's last portion is padding."""
        return min(self.job.portion_size, self.job.seeds - self.number * self.job.portion_size)

    def indices(self) -> np.ndarray:
        """Its seeds. The padding repeats those that are wanted, so that the block waits for no other seed's solves."""
        first = self.job.settings.first_seed + self.number * self.job.portion_size
        return np.resize(np.arange(first, first + self.wanted_seeds).astype(np.uint32), self.job.portion_size)


def portions_of(job: Job) -> list[Portion]:
    return [Portion(job, number) for number in range(math.ceil(job.seeds / job.portion_size))]


class Segment(NamedTuple):
    """One call's worth of a block."""

    rounds: int
    """How far it took the slowest seed."""
    stops: np.ndarray
    """The steps that it recorded."""
    records: Record
    """Arrays of shape (seeds, STOPS, ...). Past the recorded steps they hold padding."""
    end: Position

    @property
    def failures(self) -> Arrays:
        """What has gone wrong in each seed so far."""
        return {name: np.asarray(values)[:, -1].copy() for name, values in self.records.failures.items()}


class Block(NamedTuple):
    """Portions that are computed together. There are several only where the points of a sweep share a block."""

    portions: list[Portion]
    varying: tuple[bool, ...] = ()
    """Which leaves of the spec have a value for each seed."""

    @staticmethod
    def whole(job: Job, number: int = 0) -> "Block":
        """That block of a job, with no padding."""
        return Block([Portion(job._replace(seeds=(number + 1) * job.block_size), number)])

    @property
    def job(self) -> Job:
        """The first, which stands for them all in everything but its real values."""
        return self.portions[0].job

    @property
    def signature(self) -> Any:
        """Blocks with equal signatures share their compiled code."""
        return self.job.signature, tuple(self.job.outline.varying(self.varying))

    def program(self, device: Any) -> tuple[Program, float]:
        """Its compiled code for a device, and the seconds that compiling took; 0 if that was done before."""
        job = self.job
        varying = job.outline.varying(self.varying)

        def build() -> Program:
            if job.engine == machine.KERNEL:
                from glbjax.engine import kernels

                return kernels.for_kernel(job.outline, varying, job.block_size, device)
            if job.engine == machine.PYTHON:
                from glbjax.engine import python

                return python.for_python(job.outline, job.spec, device)  # type: ignore[arg-type]
            return for_xla(job.outline, varying, job.block_size, device, job.engine == machine.DRAFT)

        return compiling.cached((self.signature, device), build)

    def _arguments(self, indices: np.ndarray | None) -> list[Any]:
        """The leaves of the spec, with a value for each seed where the portions differ, and the seeds' numbers."""
        room = self.job.block_size // self.job.portion_size
        padded = self.portions + self.portions[-1:] * (room - len(self.portions))
        leaves = jax.tree.leaves(self.job.spec)
        for place in np.flatnonzero(self.varying):
            column = [jax.tree.leaves(portion.job.spec)[place] for portion in padded]
            leaves[place] = np.repeat(column, self.job.portion_size)
        return [*leaves, np.concatenate([portion.indices() for portion in padded]) if indices is None else indices]

    def segments(
        self,
        stops: np.ndarray,
        device: Any,
        *,
        indices: np.ndarray | None = None,
        resumed: Position | None = None,
        paced: bool = True,
    ) -> Iterator[Segment]:
        """Starts the block, and plays it to the horizon. It records the rounds `stops`, or every decision if it jumps.

        `indices` replace its own seeds. Unless it is `paced` by the clock, each call plays from one stop to the next.
        """
        program, _ = self.program(device)
        with numerics(self.job.spec.precision):
            constants, carry = program.start(self._arguments(indices))
            position = Position(0, 0, carry)
            if resumed is not None:
                # The next call uses the carry up, so it must not share the memory of NumPy's arrays.
                saved = jax.device_put(list(map(keys.from_numpy, resumed.carry, carry)), device)
                position = resumed._replace(carry=[leaf.copy() for leaf in saved])
        structure = jax.tree.structure(self.job.outline.record)

        def advance(carry: list[Any], edges: np.ndarray) -> tuple[list[Any], Record, float]:
            carry, records, seconds = program.advance(constants, carry, edges)
            return carry, jax.tree.unflatten(structure, records), seconds

        if self.job.spec.jumps:
            return _by_jumps(advance, position, self.job)
        return _by_rounds(advance, position, stops, paced)

    def play(self, device: Any, store: Store | None = None) -> Generator[int, None, list[Arrays]]:
        """Yields the rounds that each segment has played, summed over the portions, and returns each one's results.

        If `store` is a folder, the block's state is saved there now and then, and an earlier state is taken up.
        """
        job = self.job
        count = len(self.portions)
        self.program(device)
        began = time.perf_counter()
        curves = {name: _Curve(job, name) for name in job.outline.shapes}
        checkpoint = self.checkpoint(store, device)
        resumed = None
        if checkpoint is not None and (saved := checkpoint.read()) is not None:
            resumed = saved.position
            began -= saved.seconds
            for name, curve in curves.items():
                curve.values[:] = saved.curves[name]
            yield count * resumed.rounds

        for segment in self.segments(job.rounds, device, resumed=resumed):
            for curve in curves.values():
                curve.take(segment)
            if checkpoint is not None and segment.end.rounds < job.spec.horizon:
                so_far = {name: curve.values for name, curve in curves.items()}
                checkpoint.write_if_due(segment.end, so_far, time.perf_counter() - began)
            yield count * segment.rounds

        whole = _variables(job, curves) | segment.failures
        seconds_of_a_seed = (time.perf_counter() - began) / (count * job.portion_size)
        results = []
        for place, portion in enumerate(self.portions):
            seeds = slice(place * job.portion_size, place * job.portion_size + portion.wanted_seeds)
            # A view would keep the padding in memory.
            own = {name: values[seeds].copy() for name, values in whole.items()}
            times = {"seconds": np.array(seconds_of_a_seed * portion.wanted_seeds), "compile_seconds": np.zeros(())}
            results.append(own | times)
        return results

    def checkpoint(self, store: Store | None, device: Any) -> Checkpoint | None:
        """Where its state is saved while it is played; None without a folder, or if the state is not arrays."""
        if not isinstance(store, DiskStore):
            return None
        layout = self.program(device)[0].layout
        if layout is None:
            return None
        contents = [(portion.job.key, portion.number, portion.wanted_seeds) for portion in self.portions]
        return Checkpoint(store, digest([contents, self.varying, layout]))


def _by_rounds(advance: Any, start: Position, stops: np.ndarray, paced: bool) -> Iterator[Segment]:
    """Plays up to the last of `stops`, and records each of them."""
    t, _, carry = start
    stops = stops[stops > t]
    pace = 4
    while len(stops):
        end = min(t + pace, int(stops[:STOPS][-1])) if paced else int(stops[0])
        recorded = stops[:STOPS][stops[:STOPS] <= end]
        edges = np.full(STOPS + 1, end, np.int32)
        edges[0] = t
        edges[1 : 1 + len(recorded)] = recorded
        carry, records, seconds = advance(carry, edges)
        yield Segment(end - t, recorded, records, Position(end, end, carry))

        affordable = (end - t) * _SEGMENT_SECONDS / max(seconds, 1e-6)
        pace = max(1, int(min(affordable, 4 * pace)))
        t = end
        stops = stops[len(recorded) :]


def _by_jumps(advance: Any, start: Position, job: Job) -> Iterator[Segment]:
    """Plays until every seed has reached the horizon, and records each decision."""
    decisions, t, carry = start
    most = job.spec.decisions if job.outline.keeps_rows else MOST_STEPS
    while t < job.spec.horizon:
        if decisions >= most:  # type: ignore[operator]
            raise InputError(
                f"{type(job.spec.policy).__name__} made more than {most:,} decisions, which is all that this jumped "
                "run has room for; pass jump=False"
            )
        edges = np.arange(decisions, decisions + STOPS + 1, dtype=np.int32)
        carry, records, _ = advance(carry, edges)
        slowest = int(np.asarray(records.played)[:, -1].min())
        decisions += STOPS
        yield Segment(slowest - t, edges[1:], records, Position(decisions, slowest, carry))
        t = slowest


def pack(portions: Iterable[Portion]) -> list[Block]:
    """Portions share a block if their jobs allow it, and differ only in single numbers."""
    blocks = []
    groups = defaultdict[Any, list[Portion]](list)
    group_of: dict[str, Any] = {}
    for portion in portions:
        job = portion.job
        if job.portion_size == job.block_size:
            blocks.append(Block([portion]))
            continue
        if job.key not in group_of:
            arrays = [leaf for leaf in jax.tree.leaves(job.spec) if np.ndim(leaf) > 0]
            group_of[job.key] = (job.signature, digest([*arrays, job.rounds]))
        groups[group_of[job.key]].append(portion)

    for group in groups.values():
        jobs = list({portion.job.key: portion.job for portion in group}.values())
        columns = zip(*(jax.tree.leaves(job.spec) for job in jobs), strict=True)
        varying = tuple(np.ndim(column[0]) == 0 and any(leaf != column[0] for leaf in column) for column in columns)
        room = jobs[0].block_size // jobs[0].portion_size
        blocks += [Block(group[first : first + room], varying) for first in range(0, len(group), room)]
    return blocks


def by_signature(blocks: Iterable[Block]) -> list[list[Block]]:
    """The blocks, in groups that share their compiled code."""
    groups = defaultdict[Any, list[Block]](list)
    for block in blocks:
        groups[block.signature].append(block)
    return list(groups.values())


class _Curve:
    """One metric's `values`, of shape (seeds, rounds, ...), filled in as the segments come."""

    def __init__(self, job: Job, name: str) -> None:
        metric = job.spec.metrics[name]
        only_at_end = metric.final_only or (name == "refits" and not job.settings.record_refits)
        self._name = name
        self._rule = jump_rule(metric)
        self._rounds = job.rounds[-1:] if only_at_end else job.rounds
        one = job.outline.record.readings[name]
        self.values = np.zeros((job.block_size, len(self._rounds), *one.shape), float if job.spec.jumps else one.dtype)

    def take(self, segment: Segment) -> None:
        records = segment.records
        after = np.asarray(records.readings[self._name])
        if records.before is None:
            places = np.searchsorted(self._rounds, segment.stops)
            wanted = np.flatnonzero(self._rounds[places] == segment.stops)
            self.values[:, places[wanted]] = after[:, wanted]
            return
        began = np.asarray(records.before[0])
        ended = np.asarray(records.played)
        before = np.asarray(records.before[1].get(self._name, after))
        firsts = np.searchsorted(self._rounds, began[:, 0], side="right")
        lasts = np.searchsorted(self._rounds, ended[:, -1], side="right")
        for seed in np.flatnonzero(lasts > firsts):
            span = slice(firsts[seed], lasts[seed])
            played = (began[seed], ended[seed])
            self.values[seed, span] = at_rounds(self._rounds[span], self._rule, played, (before[seed], after[seed]), np)


def _variables(job: Job, curves: dict[str, _Curve]) -> Arrays:
    """The metrics as the Dataset has them. Some of the standard ones appear there in another form."""
    metrics = job.spec.metrics
    results = {name: one.values[:, -1] if metrics[name].final_only else one.values for name, one in curves.items()}
    if job.settings.record_refits:
        results["refits_so_far"] = results["refits"]
    results["refits"] = results["refits"][:, -1].astype(np.int64)
    best_rounds = results.pop("best_rounds")
    if standard.STOPPING in results:
        # A run that stops has no last tenth of its horizon.
        names = [name for name, variable in standard.VARIABLES.items() if variable.setting == "identify"]
        results |= zip(names, results.pop(standard.STOPPING).T, strict=True)
    elif job.outline.survey.items is not None:
        results["best_arm_share"] = best_rounds / standard.final_rounds(job.spec.horizon)
    return results
