"""Jobs, their portions of seeds, and the blocks in which those are played together."""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from glbjax._backend.digests import digest
from glbjax.engine.checkpoint import Checkpoint
from glbjax.engine.pairing import Pairing
from glbjax.engine.segments import Segment
from glbjax.metrics import stopping
from glbjax.metrics.standard import final_rounds
from glbjax.protocol.metric import jump_rule
from glbjax.results.store import Arrays, DiskStore, Store
from glbjax.rounds.jumps import at_rounds


class Job(NamedTuple):
    """A pairing, to be played for its first `seeds` seeds, recorded at `rounds` and stored under `key`."""

    pairing: Pairing
    rounds: np.ndarray
    seeds: int
    key: str

    def filled(self, seeds: int, most: int) -> "Job":
        """The job for that many seeds, and for as many more, up to `most`, as fill its last portion at no cost."""
        size = self.pairing.portion_size
        return self._replace(seeds=min(math.ceil(seeds / size) * size, most))

    def portions(self) -> list["Portion"]:
        return [Portion(self, number) for number in range(math.ceil(self.seeds / self.pairing.portion_size))]

    def stored(self, store: Store, name: str, seeds: int) -> np.ndarray:
        """A variable for the first seeds, which must have been played."""
        parts = []
        for number in range(math.ceil(seeds / self.pairing.portion_size)):
            arrays = store.read(self.key, number)
            if arrays is None:
                raise OSError("a block was damaged as it was written; run the study again")
            parts.append(arrays[name])
        return np.concatenate(parts)[:seeds]


class Portion(NamedTuple):
    """Some consecutive seeds of one job, which are stored together."""

    job: Job
    number: int

    @property
    def wanted_seeds(self) -> int:
        """Those that were asked for. The rest of a job's last portion is padding."""
        size = self.job.pairing.portion_size
        return min(size, self.job.seeds - self.number * size)

    def indices(self) -> np.ndarray:
        """Its seeds. The padding repeats those that are wanted, so that the block waits for no other seed's solves."""
        indices = self.job.pairing.indices(self.number)
        return np.resize(indices[: self.wanted_seeds], len(indices))


class Block(NamedTuple):
    """Portions that are computed together. There are several only where the points of a sweep share a block."""

    portions: list[Portion]
    varying: tuple[bool, ...] = ()
    """Which leaves of the setup have a value for each seed."""

    @property
    def first(self) -> Pairing:
        return self.portions[0].job.pairing

    @property
    def signature(self) -> Any:
        """Blocks with equal signatures share their compiled code."""
        return self.first.signature, self.varying

    def _padded(self) -> list[Portion]:
        room = self.first.block_size // self.first.portion_size
        return self.portions + self.portions[-1:] * (room - len(self.portions))

    def merged(self) -> Pairing:
        """One pairing that stands for them all, with a value for each seed where they differ."""
        if not any(self.varying):
            return self.first
        columns = zip(*(_leaves(portion.job.pairing) for portion in self._padded()), strict=True)
        leaves = [
            np.repeat(column, self.first.portion_size) if varies else column[0]
            for column, varies in zip(columns, self.varying, strict=True)
        ]
        merged = copy.copy(self.first)
        merged.setup = jax.tree.unflatten(jax.tree.structure(self.first.setup), leaves)
        merged.plan = self.first.plan._replace(varying=self.varying)
        merged.signature = self.signature
        return merged

    def checkpoint(self, store: Store, device: Any) -> Checkpoint | None:
        """Where its state is saved while it is played; None if its results are not kept in a folder."""
        if not isinstance(store, DiskStore):
            return None
        contents = [(portion.job.key, portion.number, portion.wanted_seeds) for portion in self.portions]
        return Checkpoint(store, digest([contents, self.varying, self.merged().carry_layout(device)]))

    def play(self, device: Any, checkpoint: Checkpoint | None = None) -> Generator[int, None, list[Arrays]]:
        """Yields the rounds that each segment has played, summed over the portions, and returns each one's results."""
        count = len(self.portions)
        size = self.first.portion_size
        indices = np.concatenate([portion.indices() for portion in self._padded()])
        whole = yield from _play(self.merged(), self.portions[0].job.rounds, indices, device, count, checkpoint)

        def share(name: str, place: int) -> np.ndarray:
            values = whole[name]
            wanted = self.portions[place].wanted_seeds
            if name == "seconds":
                return values / count * wanted / size
            if name == "compile_seconds":
                return values / count
            # A view would keep the padding in memory.
            return values[place * size : place * size + wanted].copy()

        return [{name: share(name, place) for name in whole} for place in range(count)]


def _leaves(pairing: Pairing) -> list[Any]:
    return jax.tree.leaves(pairing.setup)


def _differs(column: tuple[Any, ...]) -> bool:
    return np.ndim(column[0]) == 0 and any(leaf != column[0] for leaf in column)


def pack(portions: Iterable[Portion]) -> list[Block]:
    """Portions share a block if their pairings allow it, and differ only in single numbers."""
    blocks = []
    groups = defaultdict[Any, list[Portion]](list)
    group_of: dict[str, Any] = {}
    for portion in portions:
        job = portion.job
        pairing = job.pairing
        if pairing.portion_size == pairing.block_size:
            blocks.append(Block([portion]))
            continue
        if job.key not in group_of:
            arrays = [leaf for leaf in _leaves(pairing) if np.ndim(leaf) > 0]
            group_of[job.key] = (pairing.signature, digest([*arrays, job.rounds]))
        groups[group_of[job.key]].append(portion)

    for group in groups.values():
        pairings = list({portion.job.key: portion.job.pairing for portion in group}.values())
        varying = tuple(_differs(column) for column in zip(*map(_leaves, pairings), strict=True))
        room = pairings[0].block_size // pairings[0].portion_size
        blocks += [Block(group[first : first + room], varying) for first in range(0, len(group), room)]
    return blocks


def by_signature(blocks: Iterable[Block]) -> list[list[Block]]:
    """The blocks, in groups that share their compiled code."""
    groups = defaultdict[Any, list[Block]](list)
    for block in blocks:
        groups[block.signature].append(block)
    return list(groups.values())


class _Curve:
    """One metric's `values` at some `rounds`, of shape (seeds, rounds, ...), filled in as the segments come."""

    def __init__(self, pairing: Pairing, name: str, rounds: np.ndarray) -> None:
        self._name = name
        self._rule = jump_rule(pairing.setup.metrics[name])
        self.rounds = rounds
        dtype = np.float64 if pairing.plan.jumps else pairing.dtypes[name]
        self.values = np.zeros((pairing.block_size, len(rounds), *pairing.shapes[name]), dtype)

    def take_rounds(self, segment: Segment) -> None:
        places = np.searchsorted(self.rounds, segment.stops)
        wanted = np.flatnonzero(self.rounds[places] == segment.stops)
        if len(wanted):
            self.values[:, places[wanted]] = np.asarray(segment.records.readings[self._name])[:, wanted]

    def take_jumps(self, segment: Segment) -> None:
        records = segment.records
        began = np.asarray(records.before.played)
        ended = np.asarray(records.played)
        after = np.asarray(records.readings[self._name])
        before = np.asarray(records.before.readings.get(self._name, after))
        firsts = np.searchsorted(self.rounds, began[:, 0], side="right")
        lasts = np.searchsorted(self.rounds, ended[:, -1], side="right")
        for seed in np.flatnonzero(lasts > firsts):
            span = slice(firsts[seed], lasts[seed])
            played = (began[seed], ended[seed])
            self.values[seed, span] = at_rounds(self.rounds[span], self._rule, played, (before[seed], after[seed]), np)


def _play(
    pairing: Pairing, rounds: np.ndarray, indices: np.ndarray, device: Any, weight: int, checkpoint: Checkpoint | None
) -> Generator[int, None, Arrays]:
    """Yields `weight` times the rounds that each segment has advanced the block by, and returns the results."""
    compile_seconds = pairing.compile(device)
    began = time.perf_counter()
    final = {name for name in pairing.shapes if pairing.setup.metrics[name].final_only}
    curves = {}
    for name in pairing.shapes:
        only_at_end = name in final or (name == "refits" and not pairing.settings.record_refits)
        curves[name] = _Curve(pairing, name, rounds[-1:] if only_at_end else rounds)

    resumed = None
    if checkpoint is not None and (saved := checkpoint.read()) is not None:
        resumed = saved.resumed
        began -= saved.seconds
        for name, curve in curves.items():
            curve.values[:] = saved.curves[name]
        yield weight * resumed.position.rounds

    for segment in pairing.segments(indices, rounds, device, resumed=resumed):
        for curve in curves.values():
            if pairing.plan.jumps:
                curve.take_jumps(segment)
            else:
                curve.take_rounds(segment)
        if checkpoint is not None and segment.end.rounds < pairing.plan.horizon:
            so_far = {name: curve.values for name, curve in curves.items()}
            checkpoint.write_if_due(segment, so_far, time.perf_counter() - began)
        yield weight * segment.rounds

    results = {name: curve.values[:, -1] if name in final else curve.values for name, curve in curves.items()}
    failures = jax.device_get(segment.carry.failures)
    return _under_dataset_names(pairing, results) | {
        "failed_fits": failures.failed_fits,
        "first_failure": failures.first_round,
        "failure_cause": failures.cause,
        "seconds": np.array(time.perf_counter() - began),
        "compile_seconds": np.array(compile_seconds),
    }


def _under_dataset_names(pairing: Pairing, results: Arrays) -> Arrays:
    """Some of the standard metrics appear in the Dataset in another form."""
    results = dict(results)
    refits = results.pop("refits")
    results["refits"] = refits[:, -1].astype(np.int64)
    if pairing.settings.record_refits:
        results["refits_so_far"] = refits
    best_rounds = results.pop("best_rounds")
    if stopping.NAME in results:
        # A run that stops has no last tenth of its horizon.
        outcome = dict(zip(stopping.VARIABLES, results.pop(stopping.NAME).T, strict=True))
        return results | outcome
    if pairing.survey.arms.items is not None:
        results["best_arm_share"] = best_rounds / final_rounds(pairing.plan.horizon)
    return results
