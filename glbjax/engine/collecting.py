"""Plays one block of seeds to the end, and keeps what the Dataset needs of it."""

import time
from collections.abc import Generator
from typing import Any

import jax
import numpy as np

from glbjax.core.metric import jump_rule
from glbjax.engine.checkpoint import Checkpoint
from glbjax.engine.pairing import Pairing
from glbjax.engine.segments import Segment
from glbjax.metrics import stopping
from glbjax.metrics.standard import final_rounds
from glbjax.results.store import Arrays
from glbjax.rounds.jumps import at_rounds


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


def play(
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
