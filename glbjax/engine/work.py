"""The blocks that are still to be played, packed into the batches that run together."""

import copy
from collections import defaultdict
from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from glbjax.engine import blocks, fingerprint
from glbjax.engine.job import Job
from glbjax.results.store import Block


class Series(NamedTuple):
    """A job's first `seeds` seeds, recorded at `rounds`, and the key that its blocks are stored under."""

    job: Job
    rounds: np.ndarray
    seeds: int
    key: str

    def units(self) -> list["Unit"]:
        return [Unit(self, number) for number in range(-(-self.seeds // self.job.width))]


class Unit(NamedTuple):
    series: Series
    number: int


class Batch(NamedTuple):
    """Units that run as one block. There are several only where the points of a sweep share a batch."""

    units: list[Unit]
    varying: tuple[bool, ...] = ()
    """Which leaves of the environment and the policy have a value for each seed."""

    def _padded(self) -> list[Unit]:
        job = self.units[0].series.job
        return self.units + self.units[-1:] * (job.lanes // job.width - len(self.units))

    def job(self) -> Job:
        first = self.units[0].series.job
        if first.lanes == first.width:
            return first
        job = copy.copy(first)
        if any(self.varying):
            columns = zip(*(_leaves(unit.series.job) for unit in self._padded()), strict=True)
            leaves = [
                np.repeat(column, first.width) if varies else column[0]
                for column, varies in zip(columns, self.varying, strict=True)
            ]
            job.env, job.policy = jax.tree.unflatten(jax.tree.structure((first.env, first.policy)), leaves)
            job.plan, job.signature = first.plan._replace(varying=self.varying), (first.signature, self.varying)
        return job

    def play(self, device: Any) -> Generator[int, None, list[Block]]:
        """Yields the unit-rounds that each step has played, and returns a block for each unit."""
        job, count = self.job(), len(self.units)
        indices = np.concatenate([job.indices(unit.number) for unit in self._padded()])
        whole = yield from blocks.play(job, indices, self.units[0].series.rounds, device, count)
        return [
            {name: a[i * job.width : (i + 1) * job.width] if a.ndim else a / count for name, a in whole.items()}
            for i in range(count)
        ]


def _leaves(job: Job) -> list[Any]:
    return jax.tree.leaves((job.env, job.policy))


def pack(units: Iterable[Unit]) -> list[Batch]:
    """Units share a batch if their jobs allow it, and differ only in single numbers."""
    batches: list[Batch] = []
    groups, names = defaultdict[Any, list[Unit]](list), dict[str, Any]()
    for unit in units:
        job, key = unit.series.job, unit.series.key
        if job.lanes == job.width:
            batches.append(Batch([unit]))
            continue
        if key not in names:
            names[key] = job.signature, fingerprint.digest(leaf for leaf in _leaves(job) if np.ndim(leaf))
        groups[names[key]].append(unit)
    for group in groups.values():
        jobs = list({unit.series.key: unit.series.job for unit in group}.values())
        columns = zip(*map(_leaves, jobs), strict=True)
        varying = tuple(not np.ndim(column[0]) and any(leaf != column[0] for leaf in column) for column in columns)
        room = jobs[0].lanes // jobs[0].width
        batches += [Batch(group[i : i + room], varying) for i in range(0, len(group), room)]
    return batches
