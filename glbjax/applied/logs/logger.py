"""What a log shows of the policy that made it: the order of its rows, what was on offer, and its propensities."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from glbjax.applied.assignment import association, columns, periods
from glbjax.applied.assignment.periods import Offers
from glbjax.applied.tables.data import Items
from glbjax.errors import InputError

_MOST_LOST = 0.05
"""The share of the log's weight that a floor on the propensities may keep from the policies."""


class Logger(NamedTuple):
    """The items that the log shows are numbered from 0, in their order among all the items.

    Attributes:
        data: The log, with a propensity for each row.
        shown: Which of all the items those are.
        offers: They have an entry for each of the log's rounds.
        floor: The probability that a row ends a policy's round. It is the least propensity, unless a few are far below.
        notes: What the user should know of all that.
    """

    data: Items
    shown: np.ndarray
    offers: Offers
    floor: float
    notes: list[str]

    @property
    def length(self) -> int:
        return len(self.offers.group)

    @property
    def rounds(self) -> float:
        """Those that a policy can expect to learn from."""
        return self.length * self.floor


def _far_fewer(found: int | np.integer, expected: float, share: float) -> bool:
    return bool(found < share * expected and stats.poisson.cdf(found, expected) < 1e-6)


def _check_order(data: Items) -> None:
    """Refuses a log whose neighbouring rows are far more alike than they could be in the order of time."""
    advice = "Replay needs the rows in the order of time, so name their timestamp with --time"
    chances = data.per_item(None)[data.item] / len(data.item) if data.propensity is None else data.propensity
    if _far_fewer(np.count_nonzero(np.diff(data.item)), (1 - chances[1:]).sum(), 0.2):
        raise InputError(
            "this log is not in the order of time: it is sorted by item, or its items change over time only in long "
            f"blocks. {advice}. If one draw of an item served a whole session, name the session with --unit"
        )
    steps = np.diff(data.reward)
    rises = int((steps > 0).sum())
    falls = int((steps < 0).sum())
    shares = np.unique(data.reward, return_counts=True)[1] / len(data.reward)
    # In any order that is not sorted, the reward rises about as often as it falls.
    if _far_fewer(min(rises, falls), len(steps) * (1 - (shares**2).sum()) / 2, 0.1):
        raise InputError(f"this log is not in the order of time: it is sorted by {data.reward_name!r}. {advice}")


def _check_uniform(drawn: Items, available: np.ndarray, group: np.ndarray) -> None:
    ones = np.ones(len(group))
    shares = available / available.sum(axis=1, keepdims=True)
    counts, expected = drawn.per_cell(ones), association.sums(drawn.period, group, ones, len(shares)) @ shares
    overall = counts.sum(axis=0)[available.any(axis=0)]
    over_time = stats.chisquare(counts[expected > 0], expected[expected > 0], ddof=len(counts) - 1)
    excess = over_time.statistic - np.count_nonzero(expected) + len(counts)
    if stats.chisquare(overall, expected.sum(axis=0)[available.any(axis=0)]).pvalue < 1e-4:
        sign = f"its items were shown from {overall.min():,.0f} to {overall.max():,.0f} times"
    elif over_time.pvalue < 1e-4 and excess > 0.01 * len(group) * (len(overall) - 1):  # real logs vary a little
        sign = "the shares of its items change over time"
    else:
        return
    raise InputError(
        f"this log is not uniform: {sign}. Replay would be biased; name the column with each row's chance of being "
        "shown with --propensity"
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
    if data.is_wide:
        always = Offers(np.zeros(len(data.item) // data.n_items, int), shown[None], [])
        return Logger(columns.checked(data, for_replay=True), shown, always, 1.0, [])
    found = periods.offers(data)
    data = columns.checked(data._replace(period=association.crossed(found.group, data.period)), for_replay=True)
    rows = association.independent_rows(data)
    drawn = data.take(rows)
    _check_order(drawn)
    if data.propensity is None:
        _check_uniform(drawn, found.available, found.group[rows])
        data = data._replace(propensity=1 / found.sizes)
    floor, floor_notes = _floor(1 / data.weights)
    return Logger(data, shown, found._replace(available=found.available[:, shown]), floor, found.notes + floor_notes)
