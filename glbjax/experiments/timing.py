"""What a run costs: `gb.timing`, which measures a round on equal terms, and the forecast for a study's work."""

import dataclasses
import functools
import math
import time
from collections.abc import Generator, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from glbjax import validation
from glbjax._backend import machine
from glbjax._backend.executable import from_scratch
from glbjax.engine.block import Block, Portion, by_signature, pack, portions_of
from glbjax.engine.executor import Threads, compiling_of, missing, on_executor, progress_bar, run_tasks
from glbjax.engine.job import Job, job_of
from glbjax.experiments.grid import Grid
from glbjax.experiments.simulate import Experiment, simulate
from glbjax.experiments.tuning import settle
from glbjax.keywords import with_keywords_of
from glbjax.protocol import Environment, Policy
from glbjax.results.workspace import Shard
from glbjax.rounds.spec import prepare
from glbjax.settings import MANY_SEEDS, Settings

REPEATS = 3
_SPANS = 5
"""The run is timed in this many equal spans of rounds."""


@with_keywords_of(simulate, "horizon", "seed", "precision", "tolerance", "engine", "jump", "progress")
def timing(
    env: Environment | Mapping[str, Environment],
    policies: Policy | Mapping[str, Policy | Mapping[str, Policy]],
    *,
    seeds: int | None = None,
    repeats: int = REPEATS,
    block_size: int | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """The cost of a round for each policy, measured on equal terms.

    Each policy plays alone, on one worker, in blocks of the same width, after it has been compiled. The policies take
    turns, so that a change in the machine's speed reaches them all. A round includes the environment's part, which
    `Uniform` shows. These are the costs of this implementation, and not those in the papers' analyses: a history of
    fixed arms is kept as counts, and one of changing arms is mostly read through a summary, so a round need not take
    O(t) time.

    Args:
        env: An environment, or a mapping from labels to them.
        policies: A policy, or a mapping of them, as for `gb.simulate`.
        seeds: The runs in each repeat, rounded up to whole blocks; by default one block.
        repeats: How often the same runs are timed.
        block_size: The seeds that are computed together. By default it is the least that `gb.simulate` would take for
            any of the policies, or `seeds` if that is less.

    Returns:
        A row for each environment and policy. `microseconds` is the time of one round of one seed, as the median of the
        repeats, which range from `fastest` to `slowest`. Columns such as `until_2000` give the same for each fifth of
        the rounds. The others are `compile_seconds`, `block_size`, `seeds`, `repeats`, `precision`, `engine`, `jumped`
        and `failed_fits`.
    """
    repeats = validation.integer("repeats", repeats, minimum=1, maximum=1000)
    if seeds is not None:
        seeds = validation.integer("seeds", seeds, minimum=1)
    settings |= {"block_size": block_size, "seeds": MANY_SEEDS}
    grid = Grid(env, policies, None, on_executor(Settings(**settings), Threads()))
    width = min(job.block_size for job in grid.jobs.values())
    if block_size is None and seeds is not None:
        width = min(width, seeds)
    return measure(grid, width, math.ceil((seeds or 1) / width), repeats)


def measure(grid: Grid, width: int, blocks: int = 1, repeats: int = REPEATS) -> pd.DataFrame:
    """The table of `gb.timing`, from `blocks` blocks of `width` seeds. The grid's metrics are left out."""
    settings = dataclasses.replace(grid.settings, block_size=width, share_batch=False, coverage=False, out=None)
    stops = np.unique(np.ceil(np.linspace(0, settings.horizon, _SPANS + 1))).astype(np.int64)[1:]
    jobs = {
        (env, label): job_of(prepare(grid.envs[env], grid.played[env, label], {}, settings), settings, stops)
        for env, label in grid.jobs
    }
    (device,) = machine.workers(max(job.block_bytes() for job in jobs.values()), 0, f"a block of {width:,} seeds", 1)
    compile_seconds: dict[Any, float] = {}
    rows = {}
    with progress_bar(len(jobs) * blocks * repeats * settings.horizon, settings.progress) as bar:
        for env in grid.envs:
            own = {label: job for (where, label), job in jobs.items() if where == env}
            for job in (job for job in own.values() if job.signature not in compile_seconds):
                bar.set_description_str(f"{compiling_of(Block.whole(job))} ")
                with from_scratch():
                    _, compile_seconds[job.signature] = Block.whole(job).program(device)
            bar.set_description_str("timing ")
            turns = [{label: _timed(job, blocks, device, bar) for label, job in own.items()} for _ in range(repeats)]
            for label, job in own.items():
                timed = [turn[label] for turn in turns]
                rows[str(env), str(label)] = _row(job, blocks, timed, compile_seconds[job.signature])
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["environment", "policy"]))


def _timed(job: Job, blocks: int, device: Any, bar: tqdm) -> tuple[np.ndarray, int]:
    """The seconds up to each of a job's rounds from the one before, and the failed fits, summed over the blocks."""
    next(Block.whole(job).segments(job.rounds[:1], device))  # a program's first call loads its code, and is not timed
    seconds = np.zeros(len(job.rounds))
    failed_fits = 0
    for number in range(blocks):
        # The clock starts once the block is set up, with any warm-up's design.
        segments = Block.whole(job, number).segments(job.rounds, device, paced=False)
        rounds = [0]
        clock = [time.perf_counter()]
        for segment in segments:
            clock.append(time.perf_counter())
            rounds.append(rounds[-1] + segment.rounds)
            bar.update(segment.rounds)
        seconds += np.diff(np.interp([0, *job.rounds], rounds, clock))
        failed_fits += int(segment.failures["failed_fits"].sum())
    return seconds, failed_fits


def _row(job: Job, blocks: int, timed: list[tuple[np.ndarray, int]], compile_seconds: float) -> dict[str, Any]:
    seeds = blocks * job.block_size
    per_seed = 1e6 * np.array([seconds for seconds, _ in timed]) / seeds
    overall = per_seed.sum(axis=1) / job.rounds[-1]
    by_span = np.median(per_seed, axis=0) / np.diff(job.rounds, prepend=0)
    return {
        "microseconds": np.median(overall),
        "fastest": overall.min(),
        "slowest": overall.max(),
        **{f"until_{stop}": cost for stop, cost in zip(job.rounds, by_span, strict=True)},
        "compile_seconds": compile_seconds,
        "block_size": job.block_size,
        "seeds": seeds,
        "repeats": len(timed),
        "precision": job.spec.precision,
        "engine": job.engine,
        "jumped": job.spec.jumps,
        "failed_fits": timed[-1][1],
    }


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
    grid, store = experiment.grid, experiment.store
    for tuning in grid.tunings.values():
        settle(tuning, store)
    grid.take_winners()
    if grid.played.keys() == grid.jobs.keys():
        for focusing in grid.focusings():
            settle(focusing, store)
    final: list[Job] = []
    for labels, job in grid.jobs.items():
        if labels not in grid.played:
            job = job._replace(rounds=grid.rounds, key=f"untuned {len(final)}")
        final.append(job)
    count = sum(len(portions_of(job)) for job in {job.key: job for job in grid.trials() + final}.values())
    return Work(count, missing(grid.trials(), store, shard) + missing(final, store, shard))


def forecast(experiment: Experiment, portions: list[Portion]) -> Forecast:
    """Times one block of each compiled program on this machine, with every worker busy, as it will be."""
    blocks = pack(portions)
    groups = by_signature(blocks)
    block_bytes = experiment.block_bytes
    workers = experiment.grid.settings.workers
    devices = machine.workers(block_bytes, 0, "a block", workers, experiment.has_kernels)[: len(blocks)]

    reserved = [0]

    def compile_for(block: Block, device: Any) -> Iterator[int | str]:
        yield compiling_of(block)
        reserved.append(block.program(device)[0].reserved_bytes)
        yield 1

    def measure(block: Block, times: list[float], device: Any) -> Iterator[int]:
        block.program(device)
        seconds = yield from _block_seconds(block, device)
        times.append(seconds)
        yield 1

    began = time.perf_counter()
    with progress_bar(len(groups), None) as bar:
        run_tasks([functools.partial(compile_for, group[0]) for group in groups], devices, bar)
    compile_seconds = time.perf_counter() - began
    each = []
    with progress_bar(len(groups) * len(devices), None) as bar:
        for group in groups:
            # One block for each worker, from the middles of equal parts of the group.
            picks = [group[(2 * worker + 1) * len(group) // (2 * len(devices))] for worker in range(len(devices))]
            times: list[float] = []
            run_tasks([functools.partial(measure, block, times) for block in picks], devices, bar)
            each.append(float(np.mean(times)))
    total = sum(seconds * len(group) for seconds, group in zip(each, groups, strict=True))
    memory = max(len(devices) * block_bytes + max(reserved), experiment.result_bytes)
    return Forecast(len(devices), memory, compile_seconds, max(total / len(devices), *each))


def _block_seconds(block: Block, device: Any) -> Generator[int, None, float]:
    """The time of the whole block if it is short, else an extrapolation. It must be compiled."""
    spec = block.job.spec
    began = time.perf_counter()
    rounds = [0.0]
    seconds = [0.0]
    for played in block.play(device):
        if played:
            rounds.append(rounds[-1] + played / len(block.portions))
            seconds.append(time.perf_counter() - began)
        if not spec.jumps and seconds[-1] > _TRIAL_SECONDS and len(seconds) > 4:
            return _extrapolated(np.array(rounds), np.array(seconds), spec.horizon, block.job.outline.keeps_rows)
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
