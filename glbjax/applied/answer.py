"""The plain lines that `compare` and `replay` open with, in the user's units."""

import math

from scipy import stats

from glbjax.analysis.wording import counted
from glbjax.applied.models.intervals import BestItem, Interval
from glbjax.applied.tables.data import Items
from glbjax.report.tables import number

PER = 10_000
"""Rewards are reported per this many impressions."""
NOTABLE = 0.2
"""A difference worth finding, as a share of the rate, or of an amount's standard deviation."""


def as_given(items: Items, mean: Interval) -> Interval:
    """The interval of a mean reward, in the user's terms."""
    low, high = sorted([items.as_given(mean.low), items.as_given(mean.high)])
    return Interval(items.as_given(mean.value), low, high)


def with_interval(mean: Interval, unit: str = "") -> str:
    """Such as "7.00% (95% interval: 6.49% to 7.55%)", with as many digits as the interval's width calls for."""
    half = (mean.high - mean.low) / 2
    if not 0 < half < math.inf:
        return f"{number(mean.value)}{unit}"
    decimals = max(0, 1 - math.floor(math.log10(half)))
    value, low, high = (f"{end:z,.{decimals}f}{unit}" for end in mean)
    return f"{value} (95% interval: {low} to {high})"


def best_item(items: Items, best: BestItem, lead: str = "Best item") -> str:
    mean = as_given(items, best.mean)
    if items.family == "Bernoulli":
        ends = (100 * min(max(end, 0), 1) for end in mean)
        rate = f"a {items.reward_name!r} rate of {with_interval(Interval(*ends), '%')}"
    else:
        rate = f"a mean {items.reward_name!r} of {with_interval(mean)}"
    return f"{lead}: {items.titles[best.item]}, with {rate}, from {counted(round(best.trials), 'impression')}."


def direction(items: Items) -> str:
    if items.minimize:
        return f"Less {items.reward_name!r} is taken to be better."
    return f"More {items.reward_name!r} is taken to be better; --minimize turns that round."


def roughly(count: float) -> str:
    """A count to two digits."""
    return f"{float(f'{count:.2g}'):,.0f}"


def trials_to_tell(items: Items, spread: float, level: float) -> float:
    """The trials that each of two sides needs for a test at that level to find a notable difference four times in five.

    `spread` is the standard deviation of one reward.
    """
    z = stats.norm.isf(level / 2) + stats.norm.ppf(0.8)
    if items.family == "Gaussian":
        return float(2 * (z / NOTABLE) ** 2)
    rate = max(items.event_rate, 1 / items.trials.sum())  # with no event at all, as if there had been one
    return float(2 * z**2 * max(spread**2, rate * (1 - rate)) / (NOTABLE * rate) ** 2)


def notable_difference(items: Items) -> str:
    if items.family == "Gaussian":
        return "a difference of a fifth of a standard deviation"
    return "a difference of a fifth of the rate"
