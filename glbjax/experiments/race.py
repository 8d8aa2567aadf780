"""The statistics of a race among the points of a grid, and where that grid ends."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from glbjax import validation
from glbjax.experiments.sweeps import is_number

SEEDS = 256
GROWTH = 4
"""A point that stays in the race ends with this many times the seeds that every point gets."""


class Rules(NamedTuple):
    """How policies are tuned. The fields are keywords of `gb.tune`."""

    seeds: int = SEEDS
    keep_default: bool = False
    widen: bool = False

    def checked(self, prefix: str = "") -> "Rules":
        """The rules, or an error that names the keyword with that prefix."""
        return Rules(
            validation.integer(f"{prefix}seeds", self.seeds, minimum=1),
            validation.flag(f"{prefix}keep_default", self.keep_default),
            validation.flag(f"{prefix}widen", self.widen),
        )


@dataclasses.dataclass(eq=False)
class Point:
    """One version of the policy.

    Attributes:
        label: Its name in messages.
        settings: Its values of the tuned keywords.
        seeds: How many it is to have played.
        regret: The final regret of each seed that it has played.
        in_grid: False for a default that is no point of the grid.
    """

    label: str
    settings: dict[str, Any]
    seeds: int
    regret: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    in_grid: bool = True

    @property
    def mean(self) -> float:
        """Its mean regret, or infinity if that is not a number."""
        return float(np.nan_to_num(self.regret.mean(), nan=np.inf, posinf=np.inf))


def half_width(values: np.ndarray) -> float:
    """That of Student's 95% interval for the mean. It is infinite for one value."""
    from scipy import special  # slow to import

    count = len(values)
    if count < 2:
        return math.inf
    return float(special.stdtrit(count - 1, 0.975) * values.std(ddof=1) / math.sqrt(count))


def is_clearly_worse(point: Point, leader: Point) -> bool:
    """Whether the paired interval, on the point's seeds, lies above 0.

    Its mean must also be above the leader's on all of the leader's seeds. A policy that explores too little looks best
    until one of its rare bad runs turns up, and the points that it had put out then come back.
    """
    if point.mean == math.inf:
        return True
    gaps = point.regret - leader.regret[: len(point.regret)]
    return bool(gaps.mean() > half_width(gaps)) and point.mean > leader.mean


def _tried(points: list[Point], keyword: str) -> list[float]:
    values: set[Any] = {point.settings.get(keyword) for point in points if point.in_grid}
    return sorted(value for value in values if is_number(value))


def edges(point: Point, points: list[Point]) -> list[str]:
    """The keywords in which the point has the least or the greatest value of the grid. Nothing lies below 0."""
    found = []
    for keyword, value in point.settings.items():
        tried = _tried(points, keyword)
        if point.in_grid and len(tried) > 1 and value in (tried[0], tried[-1]) and value != 0:
            found.append(keyword)
    return found


def beyond(point: Point, points: list[Point], keyword: str) -> float:
    """The next value past an edge, at the ratio of the grid's last two."""
    tried = _tried(points, keyword)
    edge = point.settings[keyword]
    inner = tried[1] if edge == tried[0] else tried[-2]
    value = edge * (edge / inner) if edge * inner > 0 else 2 * edge
    return float(f"{value:.4g}")
