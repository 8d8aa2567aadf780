"""The choice among the points of a grid."""

import dataclasses
import warnings
from typing import Any, NamedTuple

import numpy as np

from glbjax.core.policy import Policy
from glbjax.engine.pairing import Pairing
from glbjax.errors import InputError
from glbjax.experiments.sweeps import is_number, settings_of
from glbjax.results.provenance import describe

FIRST_SEED = 2**31
"""Tuning runs are numbered from here, which no reported run reaches."""
SEEDS = 256


class Candidates(NamedTuple):
    """A policy that is still to be tuned: its points, by label."""

    policies: dict[str, Policy]


@dataclasses.dataclass
class Tuning:
    """The trials of a policy that is tuned for an environment, by the point's label, and then the choice among them."""

    trials: dict[str, Pairing]
    choice: dict[str, Any] | None = None

    def described(self) -> dict[str, Any]:
        """The values of each keyword that a grid sets, the other keywords, and the seeds."""
        first = next(iter(self.trials.values()))
        points = [settings_of(label) for label in self.trials]
        grid = {keyword: list(dict.fromkeys(point[keyword] for point in points)) for keyword in points[0]}
        fixed = {keyword: value for keyword, value in describe(first.policy).items() if keyword not in grid}
        return {"grid": grid, "fixed": fixed, "seeds": first.seeds}


def choose(subject: str, labels: list[str], regret: np.ndarray, failed_fits: np.ndarray) -> tuple[int, dict[str, Any]]:
    """The point of least mean regret, and a record of the choice. The arrays have shape (points, seeds)."""
    means = regret.mean(axis=1)
    settings = [settings_of(label) for label in labels]
    if not np.isfinite(means).any():
        raise InputError(f"cannot tune {subject}: no point has a finite regret")
    best = int(np.nanargmin(means))
    edges = []
    for keyword, value in settings[best].items():
        tried = {point[keyword] for point in settings if is_number(point.get(keyword))}
        # Nothing lies below 0.
        if len(tried) > 1 and value in (min(tried), max(tried)) and value != 0:
            edges.append(keyword)
            warnings.warn(
                f"tuning {subject} chose {keyword}={value:g}, at the edge of its grid; a better value may lie beyond",
                stacklevel=2,
            )
    table = [
        {"values": point, "mean": float(mean) if np.isfinite(mean) else None, "failed_fits": int(failed.sum())}
        for point, mean, failed in zip(settings, means, failed_fits, strict=True)
    ]
    return best, {"chosen": settings[best], "edges": edges, "seeds": regret.shape[1], "points": table}
