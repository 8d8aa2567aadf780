"""The titles, legend entries and notes that the plots share."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from glbjax.analysis import notation
from glbjax.analysis.wording import counted


def environment_titles(runs: xr.Dataset, labels: Sequence[str] | None = None) -> list[tuple[str, str]]:
    """Each environment's label and title. A study's only one has no title if it is just labelled by its class."""
    if labels is None:
        labels = [str(label) for label in runs.environment.values]
    titles = [notation.joined(own) for own in notation.environment_terms(runs, labels)]
    described = notation.configuration(runs).get("environments", {})
    if len(described) == 1 and described.get(labels[0], {}).get("kind") == labels[0]:
        titles = [""] * len(labels)
    return list(zip(labels, titles, strict=True))


def final_regret(runs: xr.Dataset) -> str:
    """The label of an axis that shows the regret at the last recorded round."""
    return f"regret after {counted(runs.t.values[-1], 'round')}"


def count_of(seeds: Sequence[int]) -> str:
    """The seeds behind the curves of a plot, which differ in a partial folder."""
    least = min(seeds, default=0)
    most = max(seeds, default=0)
    if least < most:
        return f"{least:,} to {most:,} seeds"
    return counted(most, "seed")


def flagged(runs: xr.Dataset, policy: int) -> str:
    """The name of the policy at that position, with the number of seeds in which a fit failed, if there are any."""
    name = notation.readable(runs.policy.values[policy])
    if failing := np.count_nonzero(runs.failed_fits.values[:, policy].any(axis=0)):
        return f"{name} (failed fits in {failing:,} of the seeds)"
    return name
