"""The warnings of a run."""

import collections
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from glbjax.engine.job import Job
from glbjax.errors import first_few, warn
from glbjax.protocol import Failure
from glbjax.protocol.scope import GuaranteeWarning
from glbjax.rounds.record import WHAT_HAPPENED

if TYPE_CHECKING:  # slow to import
    import xarray as xr

Jobs = Mapping[tuple[str, str], Job]
"""By the labels of the environment and the policy."""

_LISTED = 10
_ADVICE = {
    Failure.FIT: "For a fit, a larger ridge usually helps where the policy has one.",
    Failure.STATE: (
        "For the state, look for a step size that is too large, or for a division by 0. If an array is meant to hold "
        "infinity, have init give it one."
    ),
    Failure.SCORE: "For a score, look for 0/0, or for the root or logarithm of a negative number.",
    Failure.ARM: (
        "For the arm, check the index that the policy gives to take, the environment's regret, and that it has arms "
        "for every round."
    ),
    Failure.REWARD: (
        "For the reward, check that the environment's pull stays within the family's reward_range, and that x·theta* "
        "is in the family's domain."
    ),
}


class FailedFitWarning(RuntimeWarning):
    """Some solves did not converge, or some rounds were not finite. `failed_fits` says for which seeds."""


class PaddingWarning(UserWarning):
    """Most of the seeds that are played only fill up their blocks."""


class GridEdgeWarning(UserWarning):
    """A tuned value lies at the edge of its grid."""


def caveat(job: Job) -> str | None:
    """What the policy's paper assumes and this problem lacks."""
    policy = job.spec.policy
    problem = job.outline.survey.problem
    if policy.paper_scope is None:
        return None
    if policy.paper_scope.paper and policy.plays[0] not in (problem.action.name, "any"):
        return "single arms" if policy.plays[0] == "arms" else policy.plays[0]
    return policy.paper_scope.caveat(problem)


def warn_of_precision(too_fine: Mapping[tuple[str, str], str]) -> None:
    """One warning for all the pairings that float32 will not do for. `too_fine` has a reason by their labels."""
    reasons = dict.fromkeys(f"on {env!r}, where {reason}" for (env, _), reason in too_fine.items())
    if reasons:
        listed = first_few(reasons, _LISTED, rest="more environments")
        warn(f"float32 may give wrong results {listed}. Leave precision out, for float64")


def warn_of_guarantees(jobs: Jobs) -> None:
    """One warning, which names each kind of policy once for each thing that it lacks."""
    kinds: dict[str, dict[str, None]] = {}
    for job in jobs.values():
        if lacking := caveat(job):
            kinds.setdefault(lacking, {})[type(job.spec.policy).__name__] = None
    if kinds:
        parts = "; ".join(f"{', '.join(names)} (proven for {caveat})" for caveat, names in kinds.items())
        warn(f"outside its paper's guarantee in this run: {parts}", GuaranteeWarning)


def warn_of_absent_metrics(jobs: Jobs) -> None:
    """A metric may be NaN for some policies. If it is for all of an environment's, it is more likely a mistake."""
    for name in next(iter(jobs.values())).metrics:
        given = {env for (env, _), job in jobs.items() if name in job.outline.shapes}
        for (env, _), job in jobs.items():
            if env not in given:
                warn(f"metric {name!r} is NaN on {env!r}, where no policy gives it: {job.outline.absent[name]}")
                break


def warn_of_idle_card(jobs: Jobs, seeds: int) -> None:
    """One warning, if the points of a sweep could share a GPU's blocks, and each leaves most of its own empty."""
    half_empty = [job for job in jobs.values() if job.block_size > 2 * seeds]
    points = collections.Counter(job.signature for job in half_empty if not job.settings.share_batch)
    most = max(points.values(), default=0)
    if most > 1:
        message = (
            f"this run is mostly padding: each of {most:,} points of a sweep has a block of its own for seeds={seeds}, "
            "which leaves most of the GPU idle. share_batch=True would compute them together"
        )
        warn(message, PaddingWarning)


def warn_of_failures(runs: "xr.Dataset", jobs: Jobs) -> None:
    """One warning, which gives each pairing's first seed that went wrong, with its round and its cause."""
    lines = []
    advice: dict[str, None] = {}
    for place in np.argwhere(runs.failed_fits.values.any(axis=2)):
        own = runs.isel(environment=place[0], policy=place[1])
        env = own.environment.item()
        policy = own.policy.item()
        counts = own.failed_fits.values
        first = own.isel(seed=np.flatnonzero(counts)[0])
        cause = Failure(first.failure_cause.item())
        lines.append(
            f"{policy!r} on {env!r}: {counts.sum():,} in {np.count_nonzero(counts):,} of {len(counts):,} seeds, first "
            f"in seed {first.seed.item()}, round {first.first_failure.item()}, where {WHAT_HAPPENED[cause]}"
        )
        advice[_ADVICE[cause]] = None
        if cause == Failure.FIT and jobs[env, policy].spec.precision == "float32":
            advice['A fit may also need precision="float64".'] = None
    if not lines:
        return
    listed = first_few(lines, _LISTED, rest="more pairings")
    message = (
        f"some rounds failed ({listed}). Those runs are kept, and marked in failed_fits. {' '.join(advice)} "
        "To see such a seed round by round, give its number to gb.trace as index."
    )
    warn(message, FailedFitWarning)
