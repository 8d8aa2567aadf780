"""Allows for a split between the items that changes over time.

If the base rate changes too, an item that was shown more in good times would look better than it is. So the rows,
which are taken to be in the order of time, are cut into periods, and the items are compared within each.
"""

import math

import numpy as np
from scipy import stats

from glbjax.applied.tables.data import Items

_CELLS = 10_000
"""The most pairs of a period and an item."""
_MOST_RUNS = 200_000
_PASSES = 500


def _is_sorted(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _cycle_starts(item: np.ndarray) -> np.ndarray:
    """For each row, the first of its cycle, which ends when an item comes back.

    An export that lists each day's items in turn has a cycle for each day, and one that is sorted by item has one.
    """
    changes = np.flatnonzero(np.diff(item, prepend=-1))
    if len(changes) > _MOST_RUNS:
        return np.arange(len(item))
    starts = np.zeros(len(item), int)
    seen: set[int] = set()
    for row, one in zip(changes.tolist(), item[changes].tolist(), strict=True):
        if one in seen:
            starts[row] = row
            seen.clear()
        seen.add(one)
    return np.maximum.accumulate(starts)


def table(items: Items, period: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The sums of the rows' values, of shape (periods, items)."""
    cells = (period.max() + 1) * items.n_items
    return np.bincount(period * items.n_items + items.item, values, cells).reshape(-1, items.n_items)


def _shares_change(items: Items, period: np.ndarray) -> bool:
    trials = table(items, period, items.trials)
    trials = trials[trials.any(axis=1)][:, trials.any(axis=0)]
    return bool(len(trials) > 1 and stats.chi2_contingency(trials, correction=False).pvalue < 0.01)


def has_lost_order(items: Items) -> bool:
    """Whether items have several rows, and those are sorted by item or by reward instead of by time."""
    shown = np.count_nonzero(items.per_item(None))
    if items.is_wide or len(items.item) == shown:
        return False
    rates = items.reward / np.where(items.trials > 0, items.trials, 1)
    is_by_reward = np.ptp(rates) > 0 and (_is_sorted(items.reward) or _is_sorted(rates))
    return bool(is_by_reward or np.count_nonzero(np.diff(items.item)) == shown - 1)


def find(items: Items) -> np.ndarray:
    """Each row's period. There is only one unless the items' shares change along the rows."""
    rows = len(items.item)
    whole = np.zeros(rows, int)
    if items.is_wide or has_lost_order(items):
        return whole
    shown = int(np.count_nonzero(items.per_item(None)))
    count = rows // shown
    if (items.trials == 1).all():  # single impressions, of which a period needs many
        count = min(count // 10, math.isqrt(rows))
    count = min(count, _CELLS // items.n_items)
    if count < 2:
        return whole
    starts = _cycle_starts(items.item)
    fine, coarse = (np.unique(starts * parts // rows, return_inverse=True)[1] for parts in (count, min(count, 4)))
    if _shares_change(items, fine) or _shares_change(items, coarse):
        return fine
    return whole


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)


def levelled(items: Items, period: np.ndarray) -> Items:
    """The rows as if all periods had had the average level.

    A period's level multiplies the rates of clicks and counts, so its trials count for more or less. It is added to
    amounts, so it is taken off them. The levels and the items' means are fitted together, in turns.
    """
    if not period.any():
        return items
    trials = table(items, period, items.trials)
    lengths = trials.sum(axis=1)
    if items.family == "Gaussian":
        rewards = table(items, period, items.reward - items.trials * items.pooled)
        shifts = np.zeros(len(trials))
        for _ in range(_PASSES):
            means = _ratio(rewards.sum(axis=0) - shifts @ trials, trials.sum(axis=0))
            shifts = _ratio(rewards.sum(axis=1) - trials @ means, lengths)
        shifts -= np.average(shifts, weights=lengths)
        return items._replace(reward=items.reward - items.trials * shifts[period])
    rewards = table(items, period, items.reward)
    levels = np.ones(len(trials))
    for _ in range(_PASSES):
        levels = _ratio(rewards.sum(axis=1), trials @ _ratio(rewards.sum(axis=0), levels @ trials))
    worth = items.trials * levels[period] / np.average(levels, weights=lengths)
    if items.family == "Bernoulli":  # no rate may pass 1
        worth *= np.maximum(1, _ratio(items.per_item(items.reward), items.per_item(worth)))[items.item]
    return items._replace(trials=worth)
