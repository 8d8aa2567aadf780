"""A mean reward with its 95% interval."""

import math
from typing import NamedTuple

from scipy import stats

Z = float(stats.norm.ppf(0.975))


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class BestItem(NamedTuple):
    """The item at the position `item`, its mean reward, and the trials that it had."""

    item: int
    mean: Interval
    trials: float


def around(value: float, variance: float, freedom: float) -> Interval:
    """Student's interval, for an estimate with that variance."""
    half = stats.t.ppf(0.975, max(freedom, 1)) * math.sqrt(variance)
    return Interval(value, value - half, value + half)


def of_rate(has_clicks: bool, value: float, trials: float) -> Interval:
    """The score interval for clicks or counts that are worth that many trials. It is not empty if there were none."""
    bend = float(has_clicks)
    share = Z**2 / trials
    middle = value + share / 2
    half = math.sqrt(max(share * value * (1 - bend * value), 0) + share**2 / 4)
    return Interval(value, (middle - half) / (1 + bend * share), (middle + half) / (1 + bend * share))
