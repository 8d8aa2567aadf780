"""The warnings of a run."""

import warnings
from collections.abc import Mapping

import numpy as np
import xarray as xr

from glbjax.core.scope import GuaranteeWarning
from glbjax.engine.job import Job

Jobs = Mapping[tuple[str, str], Job]
"""By the labels of the environment and the policy."""


class FailedFitWarning(RuntimeWarning):
    """Some solves did not converge, or some rounds were not finite. `failed_fits` says for which seeds."""


def warn_of_guarantees(jobs: Jobs) -> None:
    """One warning, which names each kind of policy once for each thing that it lacks."""
    kinds: dict[str, dict[str, None]] = {}
    for job in jobs.values():
        if job.caveat:
            kinds.setdefault(job.caveat, {})[type(job.policy).__name__] = None
    if kinds:
        parts = "; ".join(f"{', '.join(names)} (proven for {caveat})" for caveat, names in kinds.items())
        warnings.warn(f"outside its paper's guarantee in this run: {parts}", GuaranteeWarning, stacklevel=5)


def warn_of_failures(runs: xr.Dataset, jobs: Jobs) -> None:
    failed, envs, policies = runs.failed_fits.values, runs.environment.values.tolist(), runs.policy.values.tolist()
    hit = {(envs[i], policies[j]): failed[i, j] for i, j in np.argwhere(failed.any(axis=2))}
    if not hit:
        return
    lines = [
        f"{policy!r} on {env!r}: {counts.sum():,} in {np.count_nonzero(counts):,} of {len(counts):,} seeds"
        for (env, policy), counts in hit.items()
    ]
    more = f"; and {len(lines) - 10:,} more pairings" * (len(lines) > 10)
    advice = ', and so does precision="float64"' * any(jobs[pair].precision == "float32" for pair in hit)
    message = (
        f"some fits failed or were not finite ({'; '.join(lines[:10])}{more}). Those runs are kept, and marked in "
        f"failed_fits. A larger ridge usually helps where the policy has one{advice}."
    )
    warnings.warn(message, FailedFitWarning, stacklevel=4)
