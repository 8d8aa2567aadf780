"""Spends a study's seeds on the policies that may be among the best."""

import math
from typing import NamedTuple

import numpy as np

from glbjax import validation
from glbjax.experiments.race import GROWTH, half_width


class Focus(NamedTuple):
    """A study's `focus`.

    Attributes:
        first: The seeds that every pairing plays.
        best: A policy gets more while it may be among this many best of its environment.
        within: It gets them until its 95% interval is within this share of its mean regret.
    """

    first: int = 64
    best: int = 10
    within: float = 0.08

    def checked(self) -> "Focus":
        return Focus(
            validation.integer("focus.first", self.first, minimum=2),
            validation.integer("focus.best", self.best, minimum=1),
            validation.probability("focus.within", self.within),
        )

    def next_seeds(self, regrets: list[np.ndarray], most: int) -> list[int]:
        """How many seeds each policy of an environment should have, from the final regrets that each has so far."""
        means = np.nan_to_num([regret.mean() for regret in regrets], nan=np.inf, posinf=np.inf)
        cutoff = np.sort(means)[: self.best][-1]
        return [min(most, self._wanted(regret, cutoff)) for regret in regrets]

    def _wanted(self, regret: np.ndarray, cutoff: float) -> int:
        seeds = len(regret)
        mean = regret.mean()
        if not np.isfinite(mean) or mean - half_width(regret) > cutoff:
            return seeds
        # An interval from few seeds is often narrow only because the rare bad runs are absent.
        if seeds < GROWTH * self.first:
            return 2 * seeds
        allowed = self.within * abs(mean)
        if half_width(regret) <= allowed:
            return seeds
        needed = min(2 * seeds, 1.1 * seeds * (half_width(regret) / max(allowed, 1e-30)) ** 2)
        return math.ceil(needed / self.first) * self.first
