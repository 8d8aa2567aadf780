"""What an experiment has left to do, and how long that will take, measured on the start of each kind of block."""

import functools
import time
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from glbjax._backend import machine
from glbjax.engine.block import Block, Job, Portion, by_signature, pack
from glbjax.engine.threads import progress_bar, run_tasks
from glbjax.experiments.experiment import Experiment
from glbjax.results.workspace import Shard

_TRIAL_SECONDS = 2.0


class Work(NamedTuple):
    portions: int
    """All that the study needs, tuning included."""
    left: list[Portion]
    """Those that this shard would play. A pairing that is not yet tuned is stood in for by one of its trials."""


class Forecast(NamedTuple):
    workers: int
    memory: int
    compile_seconds: float
    seconds: float


def work(experiment: Experiment, shard: Shard) -> Work:
    """What is known of the work. A race or a focus that has not ended may add to it."""
    experiment.settle(experiment.tunings)
    trials = experiment.trials()
    if experiment.focus is not None and all(map(experiment.is_settled, experiment.pairings)):
        for env in experiment.envs:
            experiment.refocus(env)
    final: list[Job] = []
    for labels, job in experiment.jobs.items():
        if not experiment.is_settled(labels):
            job = job._replace(rounds=experiment.rounds, key=f"untuned {len(final)}")
        final.append(job)
    distinct = {job.key: job for job in trials + final}.values()
    count = sum(len(job.portions()) for job in distinct)
    return Work(count, experiment.missing(trials, shard) + experiment.missing(final, shard))


def forecast(experiment: Experiment, portions: list[Portion]) -> Forecast:
    """Times one block of each compiled program on this machine, with every worker busy, as it will be."""
    blocks = pack(portions)
    groups = by_signature(blocks)
    block_bytes = experiment.largest.block_bytes
    devices = machine.workers(block_bytes, 0, "a block", experiment.workers, experiment.has_kernels)[: len(blocks)]

    reserved = [0]

    def compile_for(block: Block, device: Any) -> Iterator[int]:
        reserved.append(block.merged().reserved_bytes(device))
        yield 1

    def measure(block: Block, times: list[float], device: Any) -> Iterator[int]:
        block.merged().compile(device)
        seconds = yield from _block_seconds(block, device)
        times.append(seconds)
        yield 1

    began = time.perf_counter()
    with progress_bar(len(groups), None) as bar:
        run_tasks([functools.partial(compile_for, group[0]) for group in groups], devices, bar, "compiling")
    compile_seconds = time.perf_counter() - began
    each = []
    with progress_bar(len(groups) * len(devices), None) as bar:
        for group in groups:
            # One block for each worker, from the middles of equal parts of the group.
            picks = [group[(2 * worker + 1) * len(group) // (2 * len(devices))] for worker in range(len(devices))]
            times: list[float] = []
            run_tasks([functools.partial(measure, block, times) for block in picks], devices, bar, "timing")
            each.append(float(np.mean(times)))
    total = sum(seconds * len(group) for seconds, group in zip(each, groups, strict=True))
    memory = max(len(devices) * block_bytes + max(reserved), experiment.result_bytes)
    return Forecast(len(devices), memory, compile_seconds, max(total / len(devices), *each))


def _block_seconds(block: Block, device: Any) -> Generator[int, None, float]:
    """The time of the whole block if it is short, else an extrapolation. It must be compiled."""
    pairing = block.first
    began = time.perf_counter()
    rounds = [0.0]
    seconds = [0.0]
    for played in block.play(device):
        if played:
            rounds.append(rounds[-1] + played / len(block.portions))
            seconds.append(time.perf_counter() - began)
        if not pairing.plan.jumps and seconds[-1] > _TRIAL_SECONDS and len(seconds) > 4:
            return _extrapolated(np.array(rounds), np.array(seconds), pairing.plan.horizon, pairing.keeps_rows)
        yield 0
    return time.perf_counter() - began


def _extrapolated(rounds: np.ndarray, seconds: np.ndarray, horizon: int, keeps_rows: bool) -> float:
    """The time at the horizon, from the times at which some rounds were reached."""
    # The first rounds need more Newton steps than the rest, so the first eighth of the time does not count.
    middle = int(np.clip(np.searchsorted(seconds, seconds[-1] / 2), 1, len(seconds) - 2))
    start = min(int(np.searchsorted(seconds, seconds[-1] / 8)), middle - 1)
    early_pace = (seconds[middle] - seconds[start]) / (rounds[middle] - rounds[start])
    late_pace = (seconds[-1] - seconds[middle]) / (rounds[-1] - rounds[middle])
    early_round = (rounds[start] + rounds[middle]) / 2
    late_round = (rounds[middle] + rounds[-1]) / 2
    # A round on a row buffer may cost more as it fills.
    growth = max(0, (late_pace - early_pace) / (late_round - early_round)) if keeps_rows else 0
    left = horizon - rounds[-1]
    return float(seconds[-1] + left * (late_pace + growth * (rounds[-1] + left / 2 - late_round)))
