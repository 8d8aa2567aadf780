"""What a replay shows: each policy's mean reward with its interval, the ties, and the best item."""

import math

import numpy as np
from scipy import stats

from glbjax.applied.logs.logger import Logger
from glbjax.applied.logs.running import Played
from glbjax.applied.models import intervals, periods
from glbjax.applied.models.intervals import BestItem, Interval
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


def _interval(family: str, value: float, variance: float, rows: float) -> Interval:
    """That of a mean with an estimated variance, from an effective sample of that many rows."""
    if family == "Gaussian" or math.isnan(value):
        return intervals.around(value, variance, rows - 1)
    of_one = value * (1 - value) if family == "Bernoulli" else value
    worth = of_one / variance if of_one > 0 and variance > 0 else rows
    if of_one * rows < LEAST_EVENTS:  # too few to estimate a variance from
        worth = min(worth, rows)
    return intervals.of_rate(family, value, worth)


def mean_reward(played: Played, family: str) -> Interval:
    value, errors = _errors(played)
    variance = len(errors) * errors.var(ddof=1) + _luck_of_learning(played)
    return _interval(family, value, variance, effective_rows(played))


def ties(best: Played, other: Played) -> bool:
    """Whether the paired 95% interval of their difference holds 0."""
    best_value, best_errors = _errors(best)
    value, errors = _errors(other)
    luck = _luck_of_learning(best) + _luck_of_learning(other)
    spread = math.sqrt(len(errors) * (best_errors - errors).var(ddof=1) + luck)
    return bool(best_value - value <= stats.t.ppf(0.975, len(errors) - 1) * spread)


def best_item(data: Items, logger: Logger) -> BestItem:
    """The item whose weighted mean has the highest lower bound, so that a few lucky rows do not make one the best."""
    weights = 1 / logger.chances
    if len(logger.offers.ends) > 1:  # an item that was on offer only in good times must not gain by that
        weighted = periods.levelled(data._replace(trials=weights, reward=weights * data.reward), logger.offers.stretch)
        weights = np.maximum(weighted.trials, 1e-9)
        data = data._replace(reward=weighted.reward / weights)
    totals = data.per_item(weights)
    values = data.per_item(weights * data.reward) / np.where(logger.shown, totals, 1)
    squares = data.per_item((weights * (data.reward - values[data.item])) ** 2)
    square_weights = data.per_item(weights**2)
    counts = data.per_item(None)
    found = []
    for item in np.flatnonzero(logger.shown):
        rows = totals[item] ** 2 / square_weights[item]
        variance = squares[item] / totals[item] ** 2
        if data.family == "Gaussian":  # the whole log's variance counts as one more row, for an item with few
            variance += data.reward.var() / rows**2
        found.append(BestItem(int(item), _interval(data.family, values[item], variance, rows), counts[item]))
    return max(found, key=lambda one: one.mean.low)
