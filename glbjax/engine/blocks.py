"""Plays one block of seeds to the end, and keeps what the Dataset needs of it."""

import time
from collections.abc import Generator
from typing import Any

import jax
import numpy as np

from glbjax.engine.job import Job
from glbjax.results.store import Block
from glbjax.rounds.loop import Record, final_rounds


def _curves(job: Job, records: Record) -> dict[str, np.ndarray]:
    """The recorded quantities that the run asked for, each of shape (seeds, stops)."""
    wanted = {"regret": records.regret, "radius": records.radius}
    if job.settings.record_refits:
        wanted["refits_so_far"] = records.refits
    return {name: np.asarray(values) for name, values in wanted.items() if values is not None}


def play(job: Job, indices: np.ndarray, rounds: np.ndarray, device: Any, weight: int) -> Generator[int, None, Block]:
    """Yields `weight` times the rounds that each call has advanced the block by."""
    compile_seconds = job.compile(device)
    began, block = time.perf_counter(), dict[str, np.ndarray]()
    done, reached = 0, np.zeros((2, job.lanes))
    for segment in job.segments(indices, rounds, device):
        curves = _curves(job, segment.records)
        block = block or {name: np.empty((job.lanes, len(rounds)), values.dtype) for name, values in curves.items()}
        if job.jumps:
            reached = _spread(block, rounds, reached, np.asarray(segment.records.played), curves)
        else:
            for name, values in curves.items():
                block[name][:, done : done + segment.recorded] = values[:, : segment.recorded]
            done += segment.recorded
        yield weight * segment.rounds

    tally = jax.device_get(segment.carry.tally)
    block |= {"failed_fits": tally.failed_fits, "refits": tally.refits}
    if tally.escaped is not None:
        block["escaped"] = tally.escaped
    if job.finite:
        block["best_arm_share"] = tally.best_rounds / final_rounds(job.settings.horizon)
    return block | {"seconds": np.array(time.perf_counter() - began), "compile_seconds": np.array(compile_seconds)}


def _spread(
    block: Block, rounds: np.ndarray, before: np.ndarray, ends: np.ndarray, curves: dict[str, np.ndarray]
) -> np.ndarray:
    """Fills in the recorded rounds that these decisions cover. Within a decision the regret is linear in the round.

    `before` and the result hold each seed's round and regret, before and after them.
    """
    firsts, lasts = np.searchsorted(rounds, [before[0], ends[:, -1]], side="right")
    for seed in np.flatnonzero(lasts > firsts):
        span = slice(firsts[seed], lasts[seed])
        knots, regret = np.append(before[0, seed], ends[seed]), np.append(before[1, seed], curves["regret"][seed])
        block["regret"][seed, span] = np.interp(rounds[span], knots, regret)
        if "refits_so_far" in block:
            block["refits_so_far"][seed, span] = curves["refits_so_far"][seed, ends[seed].searchsorted(rounds[span])]
    return np.stack([ends[:, -1], curves["regret"][:, -1]])
