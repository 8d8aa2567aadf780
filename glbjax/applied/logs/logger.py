"""What a log shows of the policy that made it: the order of its rows, what was on offer, and with what chances."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from scipy import stats

from glbjax._backend import machine
from glbjax.applied.tables.data import Items
from glbjax.errors import InputError

_NEIGHBOURS = 20
"""An absence is judged against this many of the item's gaps on each side."""
_MOST_LOST = 0.05
"""The share of the log's weight that a floor on the propensities may keep from the policies."""
_NAMED = 5


class Offers(NamedTuple):
    """The log in stretches of rows, within each of which the same items are on offer.

    Attributes:
        ends: The row after each stretch's last.
        available: Which items are on offer, of shape (stretches, items).
    """

    ends: np.ndarray
    available: np.ndarray

    @property
    def stretch(self) -> np.ndarray:
        """Each row's."""
        return np.repeat(np.arange(len(self.ends), dtype=np.int32), np.diff(self.ends, prepend=0))


class Logger(NamedTuple):
    """The items that the log shows are numbered from 0, in their order among all the items.

    Attributes:
        shown: Which of all the items those are.
        item: Each row's number.
        chances: Each row's propensity.
        floor: The chance that a row ends a policy's round. It is the least propensity, unless a few are far below.
        notes: What the user should know of all that.
    """

    shown: np.ndarray
    item: np.ndarray
    offers: Offers
    chances: np.ndarray
    floor: float
    notes: list[str]


def _far_fewer(found: int | np.integer, expected: float, share: float) -> bool:
    return bool(found < share * expected and stats.poisson.cdf(found, expected) < 1e-6)


def _check_order(data: Items, chances: np.ndarray) -> None:
    """Refuses a log whose neighbouring rows are far more alike than they could be in the order of time."""
    advice = "Replay needs the rows in the order of time, so sort them by their timestamp"
    if _far_fewer(np.count_nonzero(np.diff(data.item)), (1 - chances[1:]).sum(), 0.2):
        raise InputError(
            "this log is not in the order of time: it is sorted by item, or its items change over time only in long "
            f"blocks. {advice}. If one draw of an item served a whole session, keep one row for each session"
        )
    steps = np.diff(data.reward)
    rises = int((steps > 0).sum())
    falls = int((steps < 0).sum())
    shares = np.unique(data.reward, return_counts=True)[1] / len(data.reward)
    # In any order that is not sorted, the reward rises about as often as it falls.
    if _far_fewer(min(rises, falls), len(steps) * (1 - (shares**2).sum()) / 2, 0.1):
        raise InputError(f"this log is not in the order of time: it is sorted by {data.reward_name!r}. {advice}")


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


def _offers(item: np.ndarray, titles: list[str]) -> tuple[Offers, list[str]]:
    """An item is taken to be off offer during each of its absences."""
    by_item = np.split(np.argsort(item, kind="stable"), np.cumsum(np.bincount(item))[:-1])
    absences = [_absences(rows, len(item)) for rows in by_item]
    edges = np.unique([0, len(item), *(end for spans in absences for span in spans for end in span)])
    machine.require(8 * len(edges) * len(titles), "the record of which items come and go")
    available = np.ones((len(edges) - 1, len(titles)), bool)
    clauses = []
    for number, spans in enumerate(absences):
        for span in spans:
            available[slice(*np.searchsorted(edges, span)), number] = False
        if spans:
            more = f" and in {len(spans) - 1:,} more spans" if len(spans) > 1 else ""
            clauses.append(f"{titles[number]} from impression {spans[0][0] + 1:,} to {spans[0][1]:,}{more}")
    if len(clauses) > _NAMED:
        clauses[_NAMED:] = [f"and {len(clauses) - _NAMED:,} more items"]
    notes = (
        [f"Items that the log does not show for long are not on offer then: {'; '.join(clauses)}."] if clauses else []
    )
    return Offers(edges[1:], available), notes


def _check_uniform(item: np.ndarray, offers: Offers) -> None:
    shares = offers.available / offers.available.sum(axis=1, keepdims=True)
    stretch = offers.stretch
    parts = np.array_split(np.arange(len(item)), 5)
    counts = np.array([np.bincount(item[part], minlength=shares.shape[1]) for part in parts])
    expected = np.array([np.bincount(stretch[part], minlength=len(shares)) @ shares for part in parts])
    overall = counts.sum(axis=0)
    if stats.chisquare(overall, expected.sum(axis=0)).pvalue < 1e-4:
        raise InputError(
            f"this log is not uniform: its items were shown from {overall.min():,} to {overall.max():,} times. "
            "Replay would be biased; name the column with each row's chance of being shown with --propensity"
        )
    # Real uniform logs vary a little more than chance over time, which does no harm.
    test = stats.chisquare(counts[expected > 0], expected[expected > 0])
    if test.pvalue < 1e-4 and test.statistic > 5 * len(overall) + 0.1 * len(item):
        raise InputError(
            "this log is not uniform: the shares of its items change over time. Replay would be biased; name the "
            "column with each row's chance of being shown with --propensity"
        )


def _warn_of_misfit(chances: np.ndarray, on_offer: float) -> None:
    weights = 1 / chances  # their mean is the number of items that could be shown
    if abs(weights.mean() - on_offer) > 0.05 * on_offer + 4 * weights.std() / math.sqrt(len(weights)):
        warnings.warn(
            f"the propensities do not fit the log: 1/propensity averages {weights.mean():.3g}, where it should be the "
            f"number of items on offer, {on_offer:.3g}. The estimates may be biased",
            stacklevel=4,
        )


def _floor(chances: np.ndarray) -> tuple[float, list[str]]:
    """The greatest propensity that loses little weight, if that at least doubles the rounds; else the least."""
    ordered = np.sort(chances)
    weights = 1 / ordered
    lost = (np.cumsum(weights) - np.arange(1, len(weights) + 1) * weights) / weights.sum()
    place = np.flatnonzero(lost <= _MOST_LOST)[-1]
    floor = float(ordered[place])
    if floor < 2 * ordered[0]:
        return float(ordered[0]), []
    return floor, [
        f"{np.count_nonzero(chances < floor):,} rows have a propensity below a floor of {floor:.3g}. The estimates "
        f"weigh them in full, but the policies learn from them too seldom, and so miss {lost[place]:.1%} of the "
        "feedback that they would get live."
    ]


def of(data: Items) -> Logger:
    """The logger of a log. It refuses one that cannot be replayed."""
    shown = data.per_item(None) > 0
    item = (np.cumsum(shown) - 1)[data.item]
    if data.is_wide:
        always = Offers(np.array([len(item) // data.n_items]), shown[None])
        return Logger(shown, item, always, np.ones(len(item)), 1.0, [])
    shares = np.bincount(item) / len(item)
    _check_order(data, shares[item] if data.propensity is None else data.propensity)
    offers, notes = _offers(item, [title for title, is_shown in zip(data.titles, shown, strict=True) if is_shown])
    on_offer = offers.available.sum(axis=1)[offers.stretch]
    if data.propensity is None:
        _check_uniform(item, offers)
        chances = 1 / on_offer
    else:
        chances = data.propensity
        _warn_of_misfit(chances, on_offer.mean())
    floor, floor_notes = _floor(chances)
    return Logger(shown, item, offers, chances, floor, notes + floor_notes)
