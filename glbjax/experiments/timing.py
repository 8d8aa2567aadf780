"""`gb.timing`: the cost of a round, measured on equal terms."""

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from glbjax import validation
from glbjax._backend import machine
from glbjax._backend.precision import TOLERANCE
from glbjax.engine.pairing import Pairing
from glbjax.engine.settings import Settings
from glbjax.engine.threads import Local, progress_bar
from glbjax.experiments.arguments import labelled, policy_table
from glbjax.experiments.checking import Checker, on_executor
from glbjax.experiments.experiment import Labels, check_pairings
from glbjax.protocol import Environment, Policy

REPEATS = 3
_SPANS = 5
"""The run is timed in this many equal spans of rounds."""


def timing(
    env: Environment | Mapping[str, Environment],
    policies: Policy | Mapping[str, Policy | Mapping[str, Policy]],
    *,
    horizon: int,
    seeds: int | None = None,
    seed: int = 0,
    repeats: int = REPEATS,
    block_size: int | None = None,
    precision: str = "float64",
    tolerance: float = TOLERANCE,
    engine: str | None = None,
    jump: bool = True,
    progress: bool | None = None,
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
        horizon: The number of rounds.
        seeds: The runs in each repeat, rounded up to whole blocks; by default one block.
        seed: The root of all randomness.
        repeats: How often the same runs are timed.
        block_size: The seeds that are computed together. By default it is the least that `gb.simulate` would take for
            any of the policies, or `seeds` if that is less.
        precision: "float64", or "float32", which is faster and may be wrong on a badly scaled problem.
        tolerance: How near each solve must be to the exact one, in standard errors.
        engine: "xla" or "kernel"; by default the one that `gb.simulate` takes.
        jump: Whether to play a repeated decision in one draw, where that is exact.
        progress: Whether to show a bar.

    Returns:
        A row for each environment and policy. `microseconds` is the time of one round of one seed, as the median of the
        repeats, which range from `fastest` to `slowest`. Columns such as `until_2000` give the same for each fifth of
        the rounds. The others are `compile_seconds`, `block_size`, `seeds`, `repeats`, `precision`, `engine`, `jumped`
        and `failed_fits`.
    """
    envs = labelled("environment", env, Environment)
    table = policy_table(policies, envs)
    check_pairings(len(envs) * len(table))
    repeats = validation.integer("repeats", repeats, minimum=1, maximum=1000)
    if seeds is not None:
        seeds = validation.integer("seeds", seeds, minimum=1)
    settings = Settings.checked(horizon, seed, precision, block_size, engine=engine, tolerance=tolerance, jump=jump)
    settings = on_executor(settings, Local())
    checker = Checker({})
    pairings = {}
    for name, one in envs.items():
        for label, versions in table.items():
            pairings[name, label] = checker.pairing((name, one), (label, versions[name]), settings)  # type: ignore[arg-type]
    width = min(pairing.block_size for pairing in pairings.values())
    if block_size is None and seeds is not None:
        width = min(width, seeds)
    return measure(pairings, width, math.ceil((seeds or 1) / width), repeats, progress)


def measure(
    pairings: Mapping[Labels, Pairing],
    width: int,
    blocks: int = 1,
    repeats: int = REPEATS,
    progress: bool | None = None,
) -> pd.DataFrame:
    """The table of `gb.timing`, from `blocks` blocks of `width` seeds. The pairings' metrics are left out."""
    plain = {"block_size": width, "share_batch": False, "coverage": False}
    alike = {labels: Pairing(one.env, one.policy, one.settings._replace(**plain)) for labels, one in pairings.items()}  # type: ignore[arg-type]
    largest = max(pairing.block_bytes for pairing in alike.values())
    (device,) = machine.workers(largest, 0, f"a block of {width:,} seeds", 1)
    horizon = next(iter(alike.values())).settings.horizon
    stops = np.unique(np.ceil(np.linspace(0, horizon, _SPANS + 1))).astype(np.int64)[1:]
    compile_seconds: dict[Any, float] = {}
    rows = {}
    with progress_bar(len(alike) * blocks * repeats * horizon, progress) as bar:
        for env in dict.fromkeys(env for env, _ in alike):
            watches = {
                labels: _Stopwatch(one, stops, blocks, device) for labels, one in alike.items() if labels[0] == env
            }
            for watch in watches.values():
                if watch.pairing.signature not in compile_seconds:
                    compile_seconds[watch.pairing.signature] = watch.pairing.compile_afresh(device)
            for _ in range(repeats):
                for watch in watches.values():
                    watch.repeat(bar)
            for labels, watch in watches.items():
                rows[str(env), str(labels[1])] = watch.row(compile_seconds[watch.pairing.signature])
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["environment", "policy"]))


class _Stopwatch:
    """Times one pairing up to each of the rounds `stops`."""

    def __init__(self, pairing: Pairing, stops: np.ndarray, blocks: int, device: Any) -> None:
        self.pairing = pairing
        self._stops = stops
        self._blocks = blocks
        self._device = device
        self._seconds: list[np.ndarray] = []
        """For each repeat, the seconds of each span, summed over the blocks."""
        self._failed_fits = 0

    def repeat(self, bar: tqdm) -> None:
        # A program's first call loads its code, and is not timed.
        next(self.pairing.segments(self.pairing.indices(0), self._stops[:1], self._device))
        self._failed_fits = 0
        self._seconds.append(np.sum([self._block(number, bar) for number in range(self._blocks)], axis=0))

    def _block(self, number: int, bar: tqdm) -> np.ndarray:
        """The seconds of each span. The clock starts once the block is set up, with any warm-up's design."""
        segments = self.pairing.segments(self.pairing.indices(number), self._stops, self._device, span_by_span=True)
        rounds = [0]
        clock = [time.perf_counter()]
        for segment in segments:
            clock.append(time.perf_counter())
            rounds.append(rounds[-1] + segment.rounds)
            bar.update(segment.rounds)
        self._failed_fits += int(np.sum(segment.carry.failures.failed_fits))
        return np.diff(np.interp([0, *self._stops], rounds, clock))

    def row(self, compile_seconds: float) -> dict[str, Any]:
        seeds = self._blocks * self.pairing.block_size
        per_seed = 1e6 * np.array(self._seconds) / seeds
        overall = per_seed.sum(axis=1) / self._stops[-1]
        by_span = np.median(per_seed, axis=0) / np.diff(self._stops, prepend=0)
        return {
            "microseconds": np.median(overall),
            "fastest": overall.min(),
            "slowest": overall.max(),
            **{f"until_{stop}": cost for stop, cost in zip(self._stops, by_span, strict=True)},
            "compile_seconds": compile_seconds,
            "block_size": self.pairing.block_size,
            "seeds": seeds,
            "repeats": len(self._seconds),
            "precision": self.pairing.precision,
            "engine": self.pairing.engine,
            "jumped": self.pairing.plan.jumps,
            "failed_fits": self._failed_fits,
        }
