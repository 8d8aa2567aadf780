"""The tuner: it races the points of a grid on paired seeds, and chooses one."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from glbjax.engine.block import Job
from glbjax.errors import InputError
from glbjax.experiments import race
from glbjax.experiments.race import Point, Rules
from glbjax.experiments.sweeps import changed, keywords, own_value, owner_of, settings_of, takes_whole_numbers
from glbjax.protocol import Policy
from glbjax.results.provenance import describe
from glbjax.results.store import Store

FIRST_SEED = 2**31
"""Tuning runs are numbered from here, which no reported run reaches."""
_MOST_ADDED = 6
"""The points that widening may add to one grid."""


class Candidates(NamedTuple):
    """A policy that is still to be tuned: its points by label, and the version to keep if none is clearly better."""

    policies: dict[str, Policy]
    default: Policy | None = None


class Tuning:
    """The race of one policy's points in one environment. Play its `trials` and `advance`, until it has a `choice`.

    Every point plays the rules' seeds. Then the seeds double, twice, for the points that are not clearly worse than
    the leader, and for the default.

    Args:
        subject: What is tuned, for messages.
        candidates: The points.
        rules: How they race.
        trial_of: Gives the job of a point, from its label and its policy.

    Attributes:
        grid: The jobs of the points that were given.
        winner: The chosen policy, once there is one. `choice` is then the record of the race.
    """

    def __init__(
        self, subject: str, candidates: Candidates, rules: Rules, trial_of: Callable[[str, Policy], Job]
    ) -> None:
        self.choice: dict[str, Any] | None = None
        self.winner: Policy | None = None
        self._subject = subject
        self._rules = rules
        self._trial_of = trial_of
        self._level = rules.seeds
        """The seeds of the points that are in the race."""
        self._trials: dict[Point, Job] = {}
        for label, policy in candidates.policies.items():
            self._add(label, settings_of(label), policy)
        self.grid = list(self._trials.values())
        self._given = list(self._trials)
        self._added = 0
        self._default = self._add_default(candidates.default) if rules.keep_default else None

    def _add(self, label: str, settings: dict[str, Any], policy: Policy, in_grid: bool = True) -> Point:
        point = Point(label, settings, self._rules.seeds, in_grid=in_grid)
        self._trials[point] = self._trial_of(label, policy)
        return point

    def _point_of(self, policy: Policy) -> Point | None:
        described = describe(policy)
        return next(
            (point for point, trial in self._trials.items() if describe(trial.pairing.policy) == described), None
        )

    def _add_default(self, default: Policy | None) -> Point:
        if default is None:
            raise InputError(
                f"cannot keep the default when tuning {self._subject}: that needs one policy, with a value of its own "
                "for each keyword of the grid"
            )
        settings = {keyword: own_value([default], keyword) for keyword in self._given[0].settings}
        return self._point_of(default) or self._add(f"the default {self._subject}", settings, default, in_grid=False)

    def described(self) -> dict[str, Any]:
        """The values of each keyword that the grid sets, the other keywords, and the rules."""
        points = [point.settings for point in self._given]
        grid = {keyword: list(dict.fromkeys(point[keyword] for point in points)) for keyword in points[0]}
        fixed = {
            keyword: value for keyword, value in describe(self.grid[0].pairing.policy).items() if keyword not in grid
        }
        return {"grid": grid, "fixed": fixed, **self._rules._asdict()}

    def trials(self) -> list[Job]:
        """Each point's job, with the seeds that it needs so far."""
        return [trial.filled(point.seeds, race.GROWTH * self._rules.seeds) for point, trial in self._trials.items()]

    def advance(self, store: Store) -> None:
        """Reads the trials, which must be stored. Then there is a winner, or the trials need more seeds."""
        for point, trial in self._trials.items():
            if len(point.regret) < point.seeds:
                point.regret = trial.stored(store, "regret", point.seeds)[:, -1]
        leader = min((point for point in self._trials if point.seeds == self._level), key=lambda point: point.mean)
        racing = [point for point in self._trials if point is self._default or not race.is_clearly_worse(point, leader)]
        if all(point.mean == math.inf for point in self._trials):
            raise InputError(f"cannot tune {self._subject}: no point has a finite regret")

        if all(point.seeds == self._level for point in racing):
            if self._widened():
                return
            if self._level == race.GROWTH * self._rules.seeds:
                self._choose(leader, store)
                return
            self._level *= 2
        for point in racing:
            point.seeds = self._level

    def _widened(self) -> bool:
        """On request, adds a point past each edge at which the grid's best lies. Returns whether it added any."""
        if not self._rules.widen:
            return False
        before = self._added
        points = list(self._trials)
        leader = min((point for point in points if point.in_grid), key=lambda point: point.mean)
        for keyword in race.edges(leader, points)[: _MOST_ADDED - self._added]:
            value = race.beyond(leader, points, keyword)
            policy = self._trials[leader].pairing.policy
            if takes_whole_numbers(keywords(type(owner_of(policy, keyword))).get(keyword)):
                value = round(value)
            try:
                policy = changed(policy, {keyword: value})
                known = self._point_of(policy)
                if known is None:
                    self._add(f"{keyword}={value} {self._subject}", leader.settings | {keyword: value}, policy)
            except ValueError:  # the keyword's range ends here
                continue
            if known is None or not known.in_grid:
                self._added += 1
            if known is not None:
                known.in_grid = True
        return self._added > before

    def _choose(self, leader: Point, store: Store) -> None:
        winner = leader
        if self._default is not None and not race.is_clearly_worse(self._default, leader):
            winner = self._default
        edges = race.edges(winner, list(self._trials)) if winner is leader else []
        for keyword in edges:
            warnings.warn(
                f"tuning {self._subject} chose {keyword}={winner.settings[keyword]:g}, at the edge of its grid; a "
                "better value may lie beyond",
                stacklevel=2,
            )
        table = [
            {
                "label": str(point.label),
                "values": point.settings,
                "seeds": point.seeds,
                "mean": point.mean if np.isfinite(point.mean) else None,
                "failed_fits": int(trial.stored(store, "failed_fits", point.seeds).sum()),
                "default": point is self._default,
                "chosen": point is winner,
            }
            for point, trial in self._trials.items()
        ]
        self.choice = {"chosen": winner.settings, "edges": edges, "seeds": winner.seeds, "points": table}
        self.choice["kept_default"] = winner is self._default
        self.winner = self._trials[winner].pairing.policy
