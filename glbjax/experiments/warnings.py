"""The warnings of a run."""

import collections
import warnings
from collections.abc import Mapping

import numpy as np
import xarray as xr

from glbjax.engine.pairing import Pairing
from glbjax.protocol import Failure
from glbjax.protocol.scope import GuaranteeWarning
from glbjax.rounds.failures import WHAT_HAPPENED
from glbjax.rounds.limits import STEP_SECONDS

Pairings = Mapping[tuple[str, str], Pairing]
"""By the labels of the environment and the policy."""

_LISTED = 10
_ROW_ROUND_COST = 10
"""About how many rounds on fixed arms cost as much as one round of a policy that keeps rows."""
_ADVICE = {
    Failure.FIT: "For a fit, a larger ridge usually helps where the policy has one.",
    Failure.STATE: (
        "For the state, look for a step size that is too large, or for a division by 0. If an array is meant to hold "
        "infinity, have init give it one."
    ),
    Failure.SCORE: "For a score, look for 0/0, or for the root or logarithm of a negative number.",
    Failure.ARM: "For the arm, check the index that the policy gives to take, and the environment's regret.",
    Failure.REWARD: (
        "For the reward, check that the environment's pull stays within the family's reward_range, and that x·theta* "
        "is in the family's domain."
    ),
}


class FailedFitWarning(RuntimeWarning):
    """Some solves did not converge, or some rounds were not finite. `failed_fits` says for which seeds."""


def warn_of_precision(too_fine: Mapping[tuple[str, str], str]) -> None:
    """One warning for all the pairings that float32 will not do for. `too_fine` has a reason by their labels."""
    reasons = list(dict.fromkeys(f"{env!r}, where {reason}" for (env, _), reason in too_fine.items()))
    if len(reasons) > _LISTED:
        reasons[_LISTED:] = [f"{len(reasons) - _LISTED:,} more environments"]
    if reasons:
        message = f"float32 may give wrong results on {'; on '.join(reasons)}. Leave precision out, for float64"
        warnings.warn(message, stacklevel=5)


def warn_of_guarantees(pairings: Pairings) -> None:
    """One warning, which names each kind of policy once for each thing that it lacks."""
    kinds: dict[str, dict[str, None]] = {}
    for pairing in pairings.values():
        if pairing.caveat is not None:
            kinds.setdefault(pairing.caveat, {})[type(pairing.policy).__name__] = None
    if kinds:
        parts = "; ".join(f"{', '.join(names)} (proven for {caveat})" for caveat, names in kinds.items())
        warnings.warn(f"outside its paper's guarantee in this run: {parts}", GuaranteeWarning, stacklevel=5)


def warn_of_absent_metrics(pairings: Pairings) -> None:
    """A metric may be NaN for some policies. If it is for all of an environment's, it is more likely a mistake."""
    by_environment: dict[str, list[Pairing]] = {}
    for (env, _), pairing in pairings.items():
        by_environment.setdefault(env, []).append(pairing)
    for name in next(iter(pairings.values())).metrics:
        for env, own in by_environment.items():
            if not any(name in pairing.shapes for pairing in own):
                reason = own[0].prepared.absent_metrics()[name]
                warnings.warn(f"metric {name!r} is NaN on {env!r}, where no policy gives it: {reason}", stacklevel=5)
                break


def warn_of_padding(pairings: Pairings, seeds: int) -> None:
    """One warning, if most of the seeds that are played only fill up their blocks, and that costs a second or more."""
    wasteful = [pairing for pairing in pairings.values() if pairing.portion_size > 2 * seeds]
    wasted_rounds = 0.0
    for pairing in wasteful:
        cost = _ROW_ROUND_COST if pairing.keeps_rows else 1
        wasted_rounds += cost * (pairing.portion_size - seeds) * pairing.prepared.steps
    if wasted_rounds < 1 / STEP_SECONDS:
        return
    widest = max(pairing.portion_size for pairing in wasteful)
    message = (
        f"this run is mostly padding: it has seeds={seeds}, and plays blocks of up to {widest:,}. "
        f"More seeds would cost nothing, and block_size={seeds} would take less time"
    )
    warnings.warn(message, stacklevel=5)


def warn_of_idle_card(pairings: Pairings, seeds: int) -> None:
    """One warning, if the points of a sweep could share a GPU's blocks, and each leaves most of its own empty."""
    half_empty = [pairing for pairing in pairings.values() if pairing.block_size > 2 * seeds]
    points = collections.Counter(pairing.signature for pairing in half_empty if not pairing.settings.share_batch)
    most = max(points.values(), default=0)
    if most > 1:
        message = (
            f"this run is mostly padding: each of {most:,} points of a sweep has a block of its own for seeds={seeds}, "
            "which leaves most of the GPU idle. share_batch=True would compute them together"
        )
        warnings.warn(message, stacklevel=5)


def warn_of_failures(runs: xr.Dataset, pairings: Pairings) -> None:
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
        if cause == Failure.FIT and pairings[env, policy].precision == "float32":
            advice['A fit may also need precision="float64".'] = None
    if not lines:
        return
    if len(lines) > _LISTED:
        lines[_LISTED:] = [f"and {len(lines) - _LISTED:,} more pairings"]
    message = (
        f"some rounds failed ({'; '.join(lines)}). Those runs are kept, and marked in failed_fits. {' '.join(advice)} "
        "To see such a seed round by round, give its number to gb.trace as index."
    )
    warnings.warn(message, FailedFitWarning, stacklevel=4)
