"""What an experiment has left to do, and how long that will take, measured by playing the start of each kind of job."""

import collections
import functools
import time
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from glbjax._backend import machine
from glbjax.engine.schedule import progress_bar, run_tasks
from glbjax.engine.work import Batch, Unit, pack
from glbjax.experiments.experiment import Experiment
from glbjax.results.workspace import Shard

_TRIAL_SECONDS = 2.0


class Work(NamedTuple):
    blocks: int
    """All that the study needs, tuning included."""
    left: list[Unit]
    """Those that this shard would play. A pairing that is not yet tuned is stood in for by one of its trials."""


class Forecast(NamedTuple):
    workers: int
    memory: int
    compile_seconds: float
    seconds: float


def work(experiment: Experiment, shard: Shard) -> Work:
    trials = experiment.trials()
    if not (left := experiment.missing(trials)):
        experiment.settle()
    final = [
        cell.series or cell.stand_in._replace(rounds=experiment.rounds, seeds=experiment.seeds, key=f"untuned {i}")
        for i, cell in enumerate(experiment.cells.values())
    ]
    blocks = sum(len(series.units()) for series in {series.key: series for series in trials + final}.values())
    return Work(blocks, (experiment.missing(trials, shard) if left else []) + experiment.missing(final, shard))


def forecast(experiment: Experiment, units: list[Unit]) -> Forecast:
    """Times one batch of each compiled program on this machine, with every worker busy, as it will be."""
    batches = pack(units)
    block_bytes = experiment.largest.block_bytes
    devices = machine.workers(block_bytes, 0, "a block")[: len(batches)]
    kinds = collections.defaultdict[Any, list[Batch]](list)
    for batch in batches:
        kinds[batch.units[0].series.job.signature, batch.varying].append(batch)

    def compile_for(batch: Batch, device: Any) -> Iterator[int]:
        batch.job().compile(device)
        yield 0

    def measure(batch: Batch, found: list[float], device: Any) -> Iterator[int]:
        yield from compile_for(batch, device)
        found.append((yield from _batch_seconds(batch, device)))

    began, times = time.perf_counter(), dict[Any, list[float]]()
    with progress_bar(1, False) as bar:
        run_tasks([functools.partial(compile_for, own[0]) for own in kinds.values()], devices, bar)
        compile_seconds = time.perf_counter() - began
        for kind, own in kinds.items():
            picks = [own[(2 * i + 1) * len(own) // (2 * len(devices))] for i in range(len(devices))]
            run_tasks([functools.partial(measure, one, times.setdefault(kind, [])) for one in picks], devices, bar)
    each = {kind: float(np.mean(found)) for kind, found in times.items()}
    seconds = max(sum(each[kind] * len(own) for kind, own in kinds.items()) / len(devices), *each.values())
    return Forecast(len(devices), max(len(devices) * block_bytes, experiment.result_bytes), compile_seconds, seconds)


def _batch_seconds(batch: Batch, device: Any) -> Generator[int, None, float]:
    """The time of the whole batch if it is short, else an extrapolation. It must be compiled."""
    job, began = batch.job(), time.perf_counter()
    marks = [(0.0, 0.0)]
    for played in batch.play(device):
        if played:
            marks.append((marks[-1][0] + played / len(batch.units), time.perf_counter() - began))
        if not job.jumps and marks[-1][1] > _TRIAL_SECONDS and len(marks) > 4:
            break
        yield 0
    else:
        return time.perf_counter() - began
    rounds, seconds = np.array(marks).T
    half = int(np.clip(np.searchsorted(seconds, seconds[-1] / 2), 1, len(marks) - 2))
    quarter = min(int(np.searchsorted(seconds, seconds[-1] / 8)), half - 1)
    # The first rounds need more Newton steps than the rest, so only the later ones count.
    spans = [(quarter, half), (half, -1)]
    paces = [(seconds[b] - seconds[a]) / (rounds[b] - rounds[a]) for a, b in spans]
    middles = [(rounds[a] + rounds[b]) / 2 for a, b in spans]
    # A round on a row buffer costs more as it fills.
    growth = max(0, (paces[1] - paces[0]) / (middles[1] - middles[0])) if job.keeps_rows else 0
    left = job.settings.horizon - rounds[-1]
    return float(seconds[-1] + left * (paces[1] + growth * (rounds[-1] + left / 2 - middles[1])))
