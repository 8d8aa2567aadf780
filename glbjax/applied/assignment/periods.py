"""Allows for a split between the items that changes over time.

If the base rate changes too, an item that was shown more in good times would look better than it is. So the rows
are put in the order of time and cut into periods, and the items are compared within each.
"""

import math

import numpy as np

from glbjax.applied.assignment import association, offers
from glbjax.applied.assignment.association import binned, crossed
from glbjax.applied.tables.data import Items
from glbjax.applied.tables.variables import Variable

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


def has_lost_order(items: Items) -> bool:
    """Whether items have several rows, and those are sorted by item or by reward instead of by time."""
    shown = np.count_nonzero(items.per_item(None))
    if items.is_wide or items.time is not None or len(items.item) == shown:
        return False
    rates = items.reward / np.where(items.trials > 0, items.trials, 1)
    is_by_reward = np.ptp(rates) > 0 and (_is_sorted(items.reward) or _is_sorted(rates))
    return bool(is_by_reward or np.count_nonzero(np.diff(items.item)) == shown - 1)


def _time(items: Items) -> Variable | None:
    """The column of dates that is most plainly the time, if there is one."""
    dates = [column for column in items.unnamed if column.is_date and column.codes.all()]
    if not items.is_wide:  # a date that each item has one of describes that item
        dates = [one for one in dates if crossed(items.item, one.codes).max() >= np.count_nonzero(items.per_item(None))]
    dates.sort(key=lambda column: (_is_sorted(column.codes), len(column.values)), reverse=True)
    if not dates or _is_sorted(dates[0].codes):
        return next(iter(dates), None)

    def evidence(values: np.ndarray) -> float:
        """How clearly the items' shares change along some values; 0 unless they clearly do."""
        found = -association.by_shares(items, binned(values, 8), items.period, items.trials)
        return found if found > -math.log(1e-4) else 0.0

    # A date such as that of signing up must not replace an order of the rows that tells more.
    best = max(dates, key=lambda column: evidence(column.codes))
    if not has_lost_order(items) and evidence(_cycle_starts(items.item)) > 2 * evidence(best.codes):
        return None
    return best


def in_order(items: Items) -> Items:
    """The rows in the order of time. Those of one moment are shuffled, unless the table was in that order already."""
    time = items.time or _time(items)
    if time is None:
        return items
    items = items._replace(time=time, unnamed=[column for column in items.unnamed if column is not time])
    steps = np.diff(time.codes)
    if (steps >= 0).all():
        return items
    rows = np.arange(len(items.item))
    if (steps <= 0).all() and not items.is_wide:
        rows = rows[::-1]
    elif not items.is_wide:  # the shuffle starts from an order that the table's own has no part in
        titles = np.unique(items.titles, return_inverse=True)[1]
        rows = np.random.default_rng(0).permutation(
            np.lexsort((items.trials, items.reward, titles[items.item], time.codes))
        )
    return items.take(rows[np.argsort(time.codes[rows], kind="stable")])


def find(items: Items) -> np.ndarray:
    """Each row's period. There is only one unless the items' shares change, in a way that no propensities allow for."""
    period = np.zeros(len(items.item), int)
    if items.propensity is not None:
        return offers.find(items).group
    if items.is_wide or has_lost_order(items):
        return period
    rows = association.independent_rows(items)
    drawn = items.take(rows)
    keeps_item = len(rows) < len(period)
    count = len(rows) // int(np.count_nonzero(items.per_item(None)))
    if keeps_item or (items.trials == 1).all():  # single draws, of which a period needs many
        count = min(count // 10, math.isqrt(len(rows)))
    elif items.time is not None and len(items.time.values) <= len(rows) / 2 + 1:
        count = len(items.time.values)
    count = min(count, _CELLS // items.n_items)
    if count < 2:
        return period

    def shares_change(values: np.ndarray, level: float) -> bool:
        tests = (binned(values[rows], parts) for parts in (count, min(count, 4)))
        draws = 1.0 if keeps_item else drawn.trials
        return any(association.by_shares(drawn, bins, period[rows], draws) < math.log(level) for bins in tests)

    # Few units may not show a change that matters, so their time is always allowed for.
    if items.time is not None and (keeps_item or shares_change(items.time.codes, 0.01)):
        period = binned(items.time.codes, count)
    if (starts := _cycle_starts(items.item)).any() and shares_change(starts, 0.01 if items.time is None else 1e-4):
        period = crossed(period, binned(starts, count))
    return period


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)


def levelled(items: Items) -> Items:
    """The rows as if all periods had had the average level.

    A period's level multiplies the rates of clicks and counts, so its trials count for more or less. It is added to
    amounts, so it is taken off them. The levels and the items' means are fitted together, in turns.
    """
    period = items.period
    if not period.any():
        return items
    trials = items.per_cell(items.trials)
    lengths = trials.sum(axis=1)
    if items.has_amounts:
        rewards = items.per_cell(items.reward - items.trials * items.pooled)
        shifts = np.zeros(len(trials))
        for _ in range(_PASSES):
            means = _ratio(rewards.sum(axis=0) - shifts @ trials, trials.sum(axis=0))
            shifts = _ratio(rewards.sum(axis=1) - trials @ means, lengths)
        shifts -= np.average(shifts, weights=lengths)
        return items._replace(reward=items.reward - items.trials * shifts[period])
    rewards = items.per_cell(items.reward)
    levels = np.ones(len(trials))
    for _ in range(_PASSES):
        levels = _ratio(rewards.sum(axis=1), trials @ _ratio(rewards.sum(axis=0), levels @ trials))
    worth = items.trials * levels[period] / np.average(levels, weights=lengths)
    if items.has_clicks:  # no rate may pass 1
        worth *= np.maximum(1, _ratio(items.per_item(items.reward), items.per_item(worth)))[items.item]
    return items._replace(trials=worth)
