"""Allows for a split between the items that changes over time, and for items that are not always on offer.

If the base rate changes too, an item that was shown more in good times would look better than it is. So the rows
are put in the order of time and cut into periods, and the items are compared within each.
"""

import math
from typing import NamedTuple

import numpy as np

from glbjax._backend import machine
from glbjax.applied.assignment import association
from glbjax.applied.assignment.association import binned, crossed
from glbjax.applied.tables.data import Items
from glbjax.applied.tables.table import Variable
from glbjax.errors import first_few

_CELLS = 10_000
"""The most pairs of a period and an item."""
_MOST_RUNS = 200_000
_PASSES = 500
_NEIGHBOURS = 20
"""An absence is judged against this many of the item's gaps on each side."""
_MISSED = 20
"""An item is not on offer in a context in which it should have had this many rows, and has none."""
_SEGMENTS = 50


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
        return offers(items).group
    if items.is_wide or has_lost_order(items):
        return period
    rows = association.independent_rows(items)
    drawn = items.take(rows)
    keeps_item = len(rows) < len(period)
    count = len(rows) // int(np.count_nonzero(items.per_item(None)))
    counts = [count]
    if keeps_item or (items.trials == 1).all():  # single draws, of which a period needs many
        counts = [min(count // 10, math.isqrt(len(rows))), count // (10 if keeps_item else 5)]
    elif items.time is not None and len(items.time.values) <= len(rows) / 2 + 1:
        counts = [len(items.time.values)]
    usual, *finer = (min(one, _CELLS // items.n_items) for one in counts)
    if usual < 2:
        return period

    def shares_change(values: np.ndarray, parts: int, level: float) -> bool:
        draws = 1.0 if keeps_item else drawn.trials
        return association.by_shares(drawn, binned(values[rows], parts), period[rows], draws) < math.log(level)

    orders = [_cycle_starts(items.item)] if items.time is None else [items.time.codes, _cycle_starts(items.item)]
    for values, level in zip(orders, (0.01, 1e-4), strict=False):
        # Few units may not show a change that matters, so their time is always allowed for.
        is_forced = keeps_item and items.time is not None and values is orders[0]
        if is_forced or shares_change(values, usual, level) or shares_change(values, min(usual, 4), level):
            period = crossed(period, binned(values, usual))
        if finer and shares_change(values, finer[0], level / 10):  # as between day and night
            period = crossed(period, binned(values, finer[0]))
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


class Offers(NamedTuple):
    """The log in groups of rows, within each of which the same items are on offer.

    Attributes:
        group: Each row's.
        available: Which items are on offer, of shape (groups, items).
        notes: What the user should know of that.
    """

    group: np.ndarray
    available: np.ndarray
    notes: list[str]

    @property
    def sizes(self) -> np.ndarray:
        """The number of items on offer in each row."""
        return self.available.sum(axis=1)[self.group]


def _absences(rows: np.ndarray, length: int) -> list[tuple[int, int]]:
    """The spans of the log that an item, which is shown in `rows`, stays away from for far too long to be chance."""
    edges = np.concatenate([[-1], rows, [length]])
    gaps = np.diff(edges)
    number = np.arange(len(gaps))
    before = np.maximum(number - _NEIGHBOURS, 1).clip(max=np.maximum(number, 1))
    after = np.minimum(number + 1 + _NEIGHBOURS, len(rows)).clip(min=np.minimum(number + 1, len(rows)))
    log_chance = np.full(len(gaps), -np.inf)
    has_witness = np.zeros(len(gaps), bool)
    for first, last in ((before, np.maximum(number, 1)), (np.minimum(number + 1, len(rows)), after)):
        count = last - first
        span = np.maximum(edges[last] - edges[first], 1)
        # The chance of so long a gap, if the item came at the pace of the `count` gaps on this side.
        is_witness = count >= _NEIGHBOURS // 4
        log_chance = np.where(is_witness, np.maximum(log_chance, -count * np.log1p(gaps / span)), log_chance)
        has_witness |= is_witness
    absent = has_witness & (log_chance < math.log(1e-4 / length)) & (gaps > 100)
    return [(int(edges[place] + 1), int(edges[place + 1])) for place in np.flatnonzero(absent)]


def offers(items: Items) -> Offers:
    """An item is taken to be off offer during each of its absences, and in each context that never shows it."""
    length = len(items.item)
    counts = items.per_item(None)
    by_item = np.split(np.argsort(items.item, kind="stable"), np.cumsum(counts)[:-1])
    absences = [_absences(rows, length) for rows in by_item]
    edges = np.unique([0, length, *(end for spans in absences for span in spans for end in span)])
    machine.require(8 * len(edges) * items.n_items, "the record of which items come and go")
    group = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    available = np.tile(counts > 0, (len(edges) - 1, 1))
    clauses = []
    for number, spans in enumerate(absences):
        for span in spans:
            available[slice(*np.searchsorted(edges, span)), number] = False
        if spans:
            more = f" and in {len(spans) - 1:,} more spans" if len(spans) > 1 else ""
            clauses.append(f"{items.titles[number]} from impression {spans[0][0] + 1:,} to {spans[0][1]:,}{more}")

    for column in items.context_columns:
        if len(column.values) > _SEGMENTS:
            continue
        shown = association.sums(column.codes, items.item, np.ones(length), items.n_items).toarray()
        chances = association.sums(column.codes, group, np.ones(length)) @ available
        missed = (shown == 0) & (chances * counts / np.maximum(chances.sum(axis=0), 1) > _MISSED)
        clauses += [
            f"{items.titles[item]} where {column.name!r} is {column.values[code]}" for code, item in np.argwhere(missed)
        ]
        if missed.any():
            finer = association.crossed(group, column.codes)
            first = np.unique(finer, return_index=True)[1]
            group, available = finer, available[group[first]] & ~missed[column.codes[first]]
    notes = [f"Items are not on offer where the log never shows them: {first_few(clauses)}."] if clauses else []
    return Offers(group, available, notes)


def misfit(items: Items) -> str | None:
    """Why the propensities cannot be those with which the items were shown; None if they can."""
    weights = items.weights
    on_offer = offers(items)
    # The rows of a unit may all come from one draw.
    parts = association.sums(items.clusters, items.item, weights * items.trials, items.n_items)
    rows = np.bincount(on_offer.group, items.trials) @ on_offer.available
    for item in np.flatnonzero(parts.sum(axis=0) > 1.05 * rows + 4.5 * np.sqrt(parts.power(2).sum(axis=0))):
        return (
            f"over the rows of {items.titles[item]}, 1/propensity sums to {parts.sum(axis=0)[item]:,.0f}, where it "
            f"should be the {rows[item]:,.0f} rows that offered that item"
        )
    gaps = np.bincount(items.clusters, (weights - on_offer.sizes) * items.trials)
    if abs(gaps.sum()) > 0.05 * rows.sum() + 4 * gaps.std() * math.sqrt(len(gaps)):
        return (
            f"1/propensity averages {np.average(weights, weights=items.trials):.3g}, where it should be the number of "
            f"items on offer, {rows.sum() / items.trials.sum():.3g}"
        )
    return None
