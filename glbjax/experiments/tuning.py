"""The searches that decide from stored results what to play next: a race among a grid's points, and a study's focus."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from glbjax import validation
from glbjax.engine.executor import missing
from glbjax.engine.job import Job
from glbjax.errors import InputError, warn
from glbjax.experiments.sweeps import (
    changed,
    is_number,
    keywords,
    own_value,
    owner_of,
    settings_of,
    takes_whole_numbers,
)
from glbjax.experiments.warnings import GridEdgeWarning
from glbjax.protocol import Policy
from glbjax.results.intervals import mean_interval
from glbjax.results.layout import describe
from glbjax.results.store import Store
from glbjax.settings import Settings

FIRST_SEED = 2**31
"""Tuning runs are numbered from here, which no reported run reaches."""
GROWTH = 4
"""A point that stays in the race ends with this many times the seeds that every point gets."""
_MOST_ADDED = 6
"""The points that widening may add to one grid."""


class Candidates(NamedTuple):
    """A policy that is still to be tuned: its points by label, and the version to keep if none is clearly better."""

    policies: dict[str, Policy]
    default: Policy | None = None


@dataclasses.dataclass(eq=False)
class Point:
    """One version of the policy.

    Attributes:
        label: Its name in messages.
        job: Its trial, which plays `policy`.
        settings: Its values of the tuned keywords.
        seeds: How many it is to have played.
        regret: The final regret of each seed that it has played.
        in_grid: False for a default that is no point of the grid.
    """

    label: str
    policy: Policy
    job: Job
    settings: dict[str, Any]
    seeds: int
    regret: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    in_grid: bool = True

    @property
    def mean(self) -> float:
        """Its mean regret, or infinity if that is not a number."""
        return float(np.nan_to_num(self.regret.mean(), nan=np.inf, posinf=np.inf))


def is_clearly_worse(point: Point, leader: Point) -> bool:
    """Whether the paired interval, on the point's seeds, lies above 0.

    Its mean must also be above the leader's on all of the leader's seeds. A policy that explores too little looks best
    until one of its rare bad runs turns up, and the points that it had put out then come back.
    """
    if point.mean == math.inf:
        return True
    _, least_gap, _ = mean_interval(point.regret - leader.regret[: len(point.regret)])
    return bool(least_gap > 0) and point.mean > leader.mean


def _tried(points: list[Point], keyword: str) -> list[float]:
    values: set[Any] = {point.settings.get(keyword) for point in points if point.in_grid}
    return sorted(value for value in values if is_number(value))


def _edges(point: Point, points: list[Point]) -> list[str]:
    """The keywords in which the point has the least or the greatest value of the grid. Nothing lies below 0."""
    found = []
    for keyword, value in point.settings.items():
        tried = _tried(points, keyword)
        if point.in_grid and len(tried) > 1 and value in (tried[0], tried[-1]) and value != 0:
            found.append(keyword)
    return found


def _beyond(point: Point, points: list[Point], keyword: str) -> float:
    """The next value past an edge, at the ratio of the grid's last two."""
    tried = _tried(points, keyword)
    edge = point.settings[keyword]
    inner = tried[1] if edge == tried[0] else tried[-2]
    value = edge * (edge / inner) if edge * inner > 0 else 2 * edge
    return float(f"{value:.4g}")


class Tuning:
    """The race of one policy's points in one environment. It is a `Search`.

    Every point plays `tune_seeds` seeds. Then the seeds double, twice, for the points that are not clearly worse than
    the leader, and for the default.

    Args:
        subject: What is tuned, for messages.
        candidates: The points.
        settings: They say how the points race.
        trial_of: Gives the job of a point, from its label and its policy.

    Attributes:
        grid: The jobs of the points that were given.
        winner: The chosen policy, once there is one. `choice` is then the record of the race.
    """

    def __init__(
        self, subject: str, candidates: Candidates, settings: Settings, trial_of: Callable[[str, Policy], Job]
    ) -> None:
        self.choice: dict[str, Any] | None = None
        self.winner: Policy | None = None
        self._subject = subject
        self._settings = settings
        self._trial_of = trial_of
        self._level = settings.tune_seeds
        """The seeds of the points that are in the race."""
        self._points: list[Point] = []
        for label, policy in candidates.policies.items():
            self._add(label, settings_of(label), policy)
        self.grid = [point.job for point in self._points]
        self._given = list(self._points)
        self._added = 0
        self._default = self._add_default(candidates.default) if settings.tune_keep_default else None

    def _add(self, label: str, settings: dict[str, Any], policy: Policy, in_grid: bool = True) -> Point:
        job = self._trial_of(label, policy)
        self._points.append(Point(label, policy, job, settings, self._settings.tune_seeds, in_grid=in_grid))
        return self._points[-1]

    def _point_of(self, policy: Policy) -> Point | None:
        described = describe(policy)
        return next((point for point in self._points if describe(point.policy) == described), None)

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
        fixed = {keyword: value for keyword, value in describe(self._given[0].policy).items() if keyword not in grid}
        rules = {name: getattr(self._settings, f"tune_{name}") for name in ("seeds", "keep_default", "widen")}
        return {"grid": grid, "fixed": fixed, **rules}

    @property
    def has_ended(self) -> bool:
        return self.choice is not None

    def jobs(self) -> list[Job]:
        """Each point's job, with the seeds that it needs so far."""
        return [point.job.filled(point.seeds, GROWTH * self._settings.tune_seeds) for point in self._points]

    def advance(self, store: Store) -> None:
        """Reads the trials, which must be stored. Then there is a winner, or the trials need more seeds."""
        for point in self._points:
            if len(point.regret) < point.seeds:
                point.regret = point.job.stored(store, "regret", point.seeds)[:, -1]
        leader = min((point for point in self._points if point.seeds == self._level), key=lambda point: point.mean)
        racing = [point for point in self._points if point is self._default or not is_clearly_worse(point, leader)]
        if all(point.mean == math.inf for point in self._points):
            raise InputError(f"cannot tune {self._subject}: no point has a finite regret")

        if all(point.seeds == self._level for point in racing):
            if self._widened():
                return
            if self._level == GROWTH * self._settings.tune_seeds:
                self._choose(leader, store)
                return
            self._level *= 2
        for point in racing:
            point.seeds = self._level

    def _widened(self) -> bool:
        """On request, adds a point past each edge at which the grid's best lies. Returns whether it added any."""
        if not self._settings.tune_widen:
            return False
        before = self._added
        points = list(self._points)
        leader = min((point for point in points if point.in_grid), key=lambda point: point.mean)
        for keyword in _edges(leader, points)[: _MOST_ADDED - self._added]:
            value = _beyond(leader, points, keyword)
            policy = leader.policy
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
        if self._default is not None and not is_clearly_worse(self._default, leader):
            winner = self._default
        edges = _edges(winner, self._points) if winner is leader else []
        for keyword in edges:
            warn(
                f"tuning {self._subject} chose {keyword}={winner.settings[keyword]:g}, at the edge of its grid; a "
                "better value may lie beyond",
                GridEdgeWarning,
            )
        table = [
            {
                "label": str(point.label),
                "values": point.settings,
                "seeds": point.seeds,
                "mean": point.mean if np.isfinite(point.mean) else None,
                "failed_fits": int(point.job.stored(store, "failed_fits", point.seeds).sum()),
                "default": point is self._default,
                "chosen": point is winner,
            }
            for point in self._points
        ]
        self.choice = {"chosen": winner.settings, "edges": edges, "seeds": winner.seeds, "points": table}
        self.choice["kept_default"] = winner is self._default
        self.winner = winner.policy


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
        mean, low, _ = mean_interval(regret)
        half_width = mean - low
        if not np.isfinite(mean) or low > cutoff:
            return seeds
        # An interval from few seeds is often narrow only because the rare bad runs are absent.
        if seeds < GROWTH * self.first:
            return 2 * seeds
        allowed = self.within * abs(mean)
        if half_width <= allowed:
            return seeds
        needed = min(2 * seeds, 1.1 * seeds * (half_width / max(allowed, 1e-30)) ** 2)
        return math.ceil(needed / self.first) * self.first


class Focusing:
    """The focus on one environment: a `Search` that gives more seeds to the jobs in `table` that have `labels`."""

    def __init__(self, focus: Focus, table: dict[Any, Job], labels: list[Any], most: int) -> None:
        self.has_ended = False
        self._focus = focus
        self._table = table
        self._labels = labels
        self._most = most

    def jobs(self) -> list[Job]:
        """It plays whole portions, so that none is played twice, or replaced by a slower shard's shorter one."""
        return [self._table[one].filled(self._table[one].seeds, self._most) for one in self._labels]

    def advance(self, store: Store) -> None:
        jobs = [self._table[labels] for labels in self._labels]
        wanted = self._focus.next_seeds([job.stored(store, "regret", job.seeds)[:, -1] for job in jobs], self._most)
        self.has_ended = wanted == [job.seeds for job in jobs]
        for labels, job, seeds in zip(self._labels, jobs, wanted, strict=True):
            self._table[labels] = job._replace(seeds=seeds)


Search = Tuning | Focusing
"""Play its `jobs` and let it `advance`, until it `has_ended`."""


def settle(search: Search, store: Store) -> bool:
    """Takes a search as far as the stored results allow, and says whether it has ended."""
    while not search.has_ended and not missing(search.jobs(), store):
        search.advance(store)
    return search.has_ended
