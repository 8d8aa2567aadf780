"""Recognises a column that is computed from the reward, such as an export's own click rate.

A policy that saw it as a feature would be handed the answer. It is found by its arithmetic, and not by correlation,
since a good feature is correlated with the reward too.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import stats

_FACTORS = (1, 10, 100, 1000, 10_000, 100_000, 1_000_000)
_FOR_A_LINE = 6
"""The distinct values that a column needs before a line is fitted to it."""


class Outcomes(NamedTuple):
    """Each item's sums of rewards and of trials, and whether the rewards are counts."""

    rewards: np.ndarray
    trials: np.ndarray
    are_counts: bool


def _formulas(outcomes: Outcomes, others: list[np.ndarray]) -> Iterator[np.ndarray]:
    """What an export might compute for each item."""
    rewards = outcomes.rewards
    rate = rewards / outcomes.trials
    for factor in _FACTORS:
        yield from (factor * rate, factor * rewards, rate / factor, factor * (1 - rate))
    yield from (1 / rate, outcomes.trials - rewards)
    for other in others:
        yield from (other * rewards, other / rewards, rewards / other, 100 * other / rewards, 100 * rewards / other)


def last_digit(values: np.ndarray) -> float:
    """The unit to which the values seem to be rounded."""
    for decimals in range(13):
        if np.allclose(values.round(decimals), values, rtol=1e-12, atol=0):
            return 10.0**-decimals
    return 0.0


def _follows_luck(values: np.ndarray, counts: np.ndarray, trials: np.ndarray) -> bool:
    """Whether the observed rates lie closer to a line in the column than their own luck would let a true cause."""
    if len(np.unique(values)) < _FOR_A_LINE:
        return False
    rates = counts / trials
    variances = np.maximum(rates * (1 - rates) if rates.max() <= 1 else rates, 1 / trials) / trials
    line = np.polynomial.Polynomial.fit(values, rates, 1, w=variances**-0.5)
    misfit = ((rates - line(values)) ** 2 / variances).sum()
    flat = ((rates - np.average(rates, weights=1 / variances)) ** 2 / variances).sum()
    return bool(stats.chi2.cdf(misfit, len(values) - 2) < 1e-6 and misfit < flat / 100)


def is_computed(values: np.ndarray, outcomes: Outcomes, others: list[np.ndarray]) -> bool:
    """Whether a column, with a value or NaN for each item, follows from the outcomes and perhaps one other column."""
    known = np.isfinite(values) & (outcomes.trials > 0)
    distinct = np.unique(values[known])
    if len(distinct) < 2:
        return False
    size = np.abs(distinct).max()
    unit = max(last_digit(distinct), 1e-6 * size)
    if outcomes.are_counts and _follows_luck(values[known], outcomes.rewards[known], outcomes.trials[known]):
        return True
    # Coarse values, such as 1, 2 and 3, could agree with a formula by chance, unless enough of them do so exactly.
    odds = len(distinct) * math.log10(size / unit)
    if odds < (6 if unit == 1 else 3):
        if unit == 1 and len(distinct) < 4:
            return False
        unit = 1e-9 * size

    def agrees(formula: np.ndarray) -> bool:
        usable = known & np.isfinite(formula)
        return bool(2 * usable.sum() > known.sum() and (np.abs(formula - values)[usable] <= 0.51 * unit).all())

    with np.errstate(divide="ignore", invalid="ignore"):
        if any(map(agrees, _formulas(outcomes, others))):
            return True
        price = values[known].sum() / outcomes.rewards[known].sum()
        return outcomes.are_counts and len(distinct) >= 5 and agrees(price * outcomes.rewards)


def gives_away(values: np.ndarray, rewards: np.ndarray) -> bool:
    """Whether a column with a value for each row is the reward in other units, or is 0 just when the reward is."""
    if min(np.ptp(values), np.ptp(rewards)) == 0 or len(values) < 30:
        return False
    same_zeros = 0 < np.count_nonzero(rewards) < len(rewards) and ((values == 0) == (rewards == 0)).all()
    return bool(same_zeros or abs(np.corrcoef(values, rewards)[0, 1]) > 1 - 1e-9)
