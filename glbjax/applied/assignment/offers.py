"""Which items were on offer in each row of a log, and whether its propensities fit that."""

import math
from typing import NamedTuple

import numpy as np

from glbjax._backend import machine
from glbjax.applied.assignment import association
from glbjax.applied.tables.data import Items

_NEIGHBOURS = 20
"""An absence is judged against this many of the item's gaps on each side."""
_MISSED = 20
"""An item is not on offer in a context in which it should have had this many rows, and has none."""
_SEGMENTS = 50
_NAMED = 5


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


def find(items: Items) -> Offers:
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
    if len(clauses) > _NAMED:
        clauses[_NAMED:] = [f"and {len(clauses) - _NAMED:,} more"]
    notes = [f"Items are not on offer where the log never shows them: {'; '.join(clauses)}."] if clauses else []
    return Offers(group, available, notes)


def misfit(items: Items, offers: Offers) -> str | None:
    """Why the propensities cannot be those with which the items were shown; None if they can."""
    weights = items.weights
    # The rows of a unit may all come from one draw.
    parts = association.sums(items.clusters, items.item, weights * items.trials, items.n_items)
    rows = np.bincount(offers.group, items.trials) @ offers.available
    for item in np.flatnonzero(parts.sum(axis=0) > 1.05 * rows + 4.5 * np.sqrt(parts.power(2).sum(axis=0))):
        return (
            f"over the rows of {items.titles[item]}, 1/propensity sums to {parts.sum(axis=0)[item]:,.0f}, where it "
            f"should be the {rows[item]:,.0f} rows that offered that item"
        )
    gaps = np.bincount(items.clusters, (weights - offers.sizes) * items.trials)
    if abs(gaps.sum()) > 0.05 * rows.sum() + 4 * gaps.std() * math.sqrt(len(gaps)):
        return (
            f"1/propensity averages {np.average(weights, weights=items.trials):.3g}, where it should be the number of "
            f"items on offer, {rows.sum() / items.trials.sum():.3g}"
        )
    return None
