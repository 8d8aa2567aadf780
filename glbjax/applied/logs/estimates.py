"""What a replay shows: each policy's mean reward with its interval and the ties."""

import math

import numpy as np
from scipy import stats

from glbjax.applied.logs.running import Played
from glbjax.applied.models import intervals
from glbjax.applied.models.intervals import Interval
from glbjax.applied.tables.data import Items

LEAST_EVENTS = 10
"""The clicks or counts that an effective sample must be expected to hold."""


def effective_rows(played: Played) -> float:
    """(Σw)²/Σw² of one seed."""
    weights, _, squares = played.sums.sum(axis=1).T
    return float(np.mean(weights**2 / np.where(squares > 0, squares, 1)))


def _errors(played: Played) -> tuple[float, np.ndarray]:
    """The self-normalised estimate over all the seeds, and each bucket's part in its error.

    The seeds share the log's rows, but no row is in two buckets. So the buckets' errors are uncorrelated.
    """
    weights, rewards, _ = played.sums.sum(axis=0).T
    if not weights.any():
        return math.nan, np.full(len(weights), np.nan)
    value = rewards.sum() / weights.sum()
    return float(value), (rewards - value * weights) / weights.sum()


def _luck_of_learning(played: Played) -> float:
    """The variance of what a run learns, as far as it sets the seeds apart by more than the noise of their rows.

    The seeds learn from the same log, so their mean has about as much of this luck as each of them.
    """
    weights = played.sums[..., 0]
    rewards = played.sums[..., 1]
    if len(weights) == 1 or not weights.any():
        return 0.0
    errors = (rewards - weights * rewards.sum() / weights.sum()) / weights.sum(axis=1).mean()
    between_seeds = errors.sum(axis=1).var(ddof=1)
    noise = errors.var(axis=0, ddof=1).sum()
    return float(max(between_seeds - noise, 0))


def mean_reward(played: Played, data: Items) -> Interval:
    value, errors = _errors(played)
    variance = len(errors) * errors.var(ddof=1) + _luck_of_learning(played)
    rows = effective_rows(played)
    if data.has_amounts or math.isnan(value):
        return intervals.around(value, variance, min(rows, len(errors)) - 1)
    of_one = value * (1 - value) if data.has_clicks else value
    variance *= (stats.t.ppf(0.975, len(errors) - 1) / intervals.Z) ** 2
    worth = of_one / variance if of_one > 0 and variance > 0 else rows
    if of_one * rows < LEAST_EVENTS:  # too few to estimate a variance from
        worth = min(worth, rows)
    return intervals.of_rate(data.has_clicks, value, worth)


def ties(best: Played, other: Played, level: float) -> bool:
    """Whether the paired test at that level finds no difference."""
    best_value, best_errors = _errors(best)
    value, errors = _errors(other)
    luck = _luck_of_learning(best) + _luck_of_learning(other)
    spread = math.sqrt(len(errors) * (best_errors - errors).var(ddof=1) + luck)
    return bool(best_value - value <= stats.t.isf(level / 2, len(errors) - 1) * spread)
