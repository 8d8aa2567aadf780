"""Statistics over seeds, and which variables of a Dataset have them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from glbjax import validation
from glbjax.errors import InputError
from glbjax.metrics.standard import CURVE, PAIRING, RUN
from glbjax.results.intervals import mean_interval
from glbjax.results.layout import dimensions_of

STUCK = 0.1
"""A run is stuck if less than this share of its last tenth of rounds is on a best arm."""


def whole(runs: xr.Dataset) -> xr.Dataset:
    """The runs with every dimension in place and in order, also after a selection such as `sel(policy=...)`."""
    if not isinstance(runs, xr.Dataset) or "regret" not in runs or not set(CURVE) <= set(runs.coords):
        raise InputError("expected the Dataset that gb.simulate or gb.load returns, or a selection from it")
    for dimension in CURVE:
        if dimension not in runs.dims:
            runs = _restored(runs, dimension)
    if runs.regret.size == 0:
        raise InputError("the selection holds no runs")
    return runs.transpose(*CURVE, ...)


def _restored(runs: xr.Dataset, dimension: str) -> xr.Dataset:
    """The runs with a dimension that a selection dropped, in the variables that had it."""
    without = []
    if dimension in ("seed", "t"):
        without = [name for name in runs.data_vars if dimension not in dimensions_of(str(name))]
    unchanged = {name: runs[name].variable for name in without}
    return runs.drop_vars(without).expand_dims(dimension).assign(unchanged)


class PairingRuns(NamedTuple):
    """One policy in one environment, within runs that are `whole`."""

    runs: xr.Dataset
    place: tuple[int, int]
    """The positions of the environment and of the policy."""

    @property
    def policy(self) -> str:
        return str(self.runs.variables["policy"].values[self.place[1]])

    @property
    def played(self) -> np.ndarray:
        """Which seeds are there. A partial folder or a focus leaves some out, and a skipped pairing all."""
        there = np.ones(self.runs.sizes["seed"], bool)
        for name in ("missing", "spared", "skipped"):
            if name in self.runs:
                there &= ~self.runs.variables[name].values[self.place].astype(bool)
        return there

    def values(self, name: str) -> np.ndarray:
        """A variable, for the seeds that are there."""
        return self.runs.variables[name].values[self.place][self.played]


def played(runs: xr.Dataset) -> np.ndarray:
    """Which runs are there, of shape (environments, policies, seeds)."""
    return np.array([[pairing.played for pairing in pairings(runs, i)] for i in range(runs.sizes["environment"])])


def pairings(runs: xr.Dataset, environment: int) -> Iterator[PairingRuns]:
    """Each policy in the environment at that position."""
    return (PairingRuns(runs, (environment, policy)) for policy in range(runs.sizes["policy"]))


def _tail_mean(values: np.ndarray, quantile: float) -> float:
    """The mean of the worst 1 - quantile of the values. The one on the border counts in part."""
    weights = np.clip(len(values) * (1 - quantile) - np.arange(len(values)), 0, 1)
    return float(weights @ np.sort(values)[::-1] / weights.sum())


def _slope(rounds: np.ndarray, regret: np.ndarray) -> float:
    """The slope of log regret against log rounds, from the recorded round nearest to a tenth of the last."""
    if len(rounds) < 2:
        return np.nan
    first = np.abs(np.log(10 * rounds[:-1] / rounds[-1])).argmin()
    if not (regret[first] > 0 and rounds[first] < rounds[-1]):
        return np.nan
    return float(np.log(regret[-1] / regret[first]) / np.log(rounds[-1] / rounds[first]))


def _summary_row(pairing: PairingRuns, level: float, quantile: float) -> dict[str, Any]:
    def values(name: str) -> np.ndarray:
        """The variable, with one seed of NaN if none was played."""
        found = pairing.values(name)
        if not len(found):
            return np.full((1, *found.shape[1:]), np.nan)
        return found

    regret = values("regret")
    share = values("best_arm_share")
    final = regret[:, -1]
    mean, low, high = mean_interval(final, level)
    row = {
        "seeds": int(pairing.played.sum()),
        "mean": mean,
        "ci_low": low,
        "ci_high": high,
        "median": np.median(final),
        f"q{100 * quantile:g}": np.quantile(final, quantile),
        "tail_mean": _tail_mean(final, quantile),
        "stuck": np.nan if np.isnan(share).any() else (share < STUCK).mean(),
        "slope": _slope(pairing.runs.variables["t"].values, regret.mean(axis=0)),
        "failed_fits": int(pairing.values("failed_fits").sum()),
    }
    if "escaped" in pairing.runs:
        row["escaped"] = values("escaped").mean()
    if "stopped" in pairing.runs:
        row["stopped"] = values("stopped").mean()
        row["stopping_time"], row["stopping_low"], row["stopping_high"] = mean_interval(values("stopping_time"), level)
        row["wrong"] = row["stopped"] - values("correct").mean()
    return row


def pairing_index(runs: xr.Dataset) -> pd.MultiIndex:
    """The labels of a table with a row for each environment and policy."""
    return pd.MultiIndex.from_product([runs.environment.values, runs.policy.values], names=PAIRING)


def summary(runs: xr.Dataset, *, level: float = 0.95, quantile: float = 0.95) -> pd.DataFrame:
    """Regret at the last recorded round, with a row for each environment and policy.

    No seed that was played is left out: one whose regret is NaN makes its row NaN.

    Args:
        runs: The Dataset of `gb.simulate`, or a selection from it.
        level: The confidence level of the interval for the mean.
        quantile: The upper quantile to report, and where the tail begins.

    Returns:
        The columns `seeds`, `mean`, `ci_low` and `ci_high` (NaN for one seed), `median`, `q95` (named after
        `quantile`), `tail_mean` (of the seeds past it), `stuck` (the share of seeds that end on a wrong arm), `slope`
        (of log mean regret against log rounds, over the last factor of ten) and `failed_fits` (summed over the seeds).
        Runs with `coverage` add `escaped`, the share of seeds in which theta* ever left the confidence set.

        Runs of `gb.identify` add the shares of all seeds that `stopped`, and that named a `wrong` arm. Their mean
        `stopping_time`, with `stopping_low` and `stopping_high`, counts a seed that did not stop as the horizon.
    """
    level = validation.probability("level", level)
    quantile = validation.probability("quantile", quantile)
    runs = whole(runs)
    every = (pairing for i in range(runs.sizes["environment"]) for pairing in pairings(runs, i))
    return pd.DataFrame([_summary_row(pairing, level, quantile) for pairing in every], pairing_index(runs))


def _difference_row(own: PairingRuns, other: PairingRuns, level: float) -> dict[str, Any]:
    final = own.runs.variables["regret"].values[..., -1]
    gaps = (final[own.place] - final[other.place])[own.played & other.played]
    mean, low, high = mean_interval(gaps, level)
    wins = (1 - np.sign(gaps)) / 2  # a tie is half a win
    return {
        "baseline": other.policy,
        "seeds": len(gaps),
        "mean": mean,
        "ci_low": low,
        "ci_high": high,
        "chance_better": mean_interval(wins, level)[0],
    }


def shared_seeds(row: list[PairingRuns]) -> np.ndarray:
    """The seeds that every policy has played, apart from those that have played none."""
    masks = [pairing.played for pairing in row if pairing.played.any()]
    if not masks:
        return row[0].played
    return np.logical_and.reduce(masks)


def leader(row: list[PairingRuns], losses: np.ndarray) -> PairingRuns:
    """The policy of least mean loss, on the seeds that all share. `losses` has shape (policies, seeds).

    Means over a few different seeds would compare different problems. But a focus gives the best policies many more
    seeds than all share, so there each is judged on its own.
    """
    shared = shared_seeds(row)
    means = []
    for pairing, own in zip(row, losses, strict=True):
        seeds = pairing.played
        if shared.any() and "spared" not in pairing.runs:
            seeds = seeds & shared
        means.append(own[seeds].mean() if seeds.any() else np.inf)
    return row[np.nan_to_num(means, nan=np.inf, posinf=np.inf).argmin()]


def differences(runs: xr.Dataset, *, baseline: str | None = None, level: float = 0.95) -> pd.DataFrame:
    """Each policy's final regret minus a baseline's, seed by seed, with a row for each environment and policy.

    Args:
        runs: The Dataset of `gb.simulate`, or a selection from it.
        baseline: A policy's label; by default the one with the least mean regret in each environment.
        level: The confidence level of each interval. They are not adjusted for their number.

    Returns:
        The columns `baseline`, `seeds`, `mean` (negative where the policy is better), `ci_low` and `ci_high` (Student's
        paired interval), and `chance_better`: the share of seeds in which it has less regret, with ties as half.
    """
    level = validation.probability("level", level)
    runs = whole(runs)
    labels = [str(label) for label in runs.policy.values]
    if baseline is not None:
        validation.choice("baseline", baseline, labels)
    rows = []
    for i in range(runs.sizes["environment"]):
        row = list(pairings(runs, i))
        other = leader(row, runs.regret.values[i, ..., -1]) if baseline is None else row[labels.index(baseline)]
        rows += [_difference_row(one, other, level) for one in row]
    return pd.DataFrame(rows, pairing_index(runs))


def further_dimensions(variable: xr.DataArray) -> list[str]:
    """The dimensions that make a variable a vector or an array in each round, such as "arm"."""
    return [str(dimension) for dimension in variable.dims if dimension not in CURVE]


def why_no_curve(runs: xr.Dataset, name: str) -> str | None:
    """Why `gb.plot.curve` cannot draw a variable of runs that are `whole`, and what to do instead; None if it can."""
    if "t" not in runs[name].dims:
        return f"{name!r} is not recorded over the rounds, so it has no curve; read its values with runs[{name!r}]"
    return why_no_mean(runs, name, "gb.plot.curve")


def why_no_mean(runs: xr.Dataset, name: str, function: str) -> str | None:
    """Why the public `function` cannot average a variable over the seeds, and what to do instead; None if it can."""
    variable = runs[name]
    if further := further_dimensions(variable):
        return (
            f"{name!r} has several numbers in each round, along {' and '.join(map(repr, further))}; select one, as in "
            f"{function}(runs.sel({_first_entry(runs, further)}), {name!r})"
        )
    if absent := [dimension for dimension in RUN if dimension not in variable.dims]:
        return (
            f"{name!r} lacks the dimension {absent[0]!r}, and {function} needs a value for each environment, policy "
            "and seed; add it with .broadcast_like(runs.regret)"
        )
    if variable.dtype.kind not in "biuf":
        return f"{name!r} holds {variable.dtype} values, and {function} needs real numbers"
    if variable.isnull().all():
        return f"{name!r} is NaN throughout, since none of these policies gives it; simulate or select one that does"
    return None


def _first_entry(runs: xr.Dataset, dimensions: list[str]) -> str:
    """The arguments of `sel` that pick the first entry along each dimension, as Python."""
    first = {dimension: runs[dimension].values.tolist()[0] for dimension in dimensions}
    if all(dimension.isidentifier() for dimension in dimensions):
        return ", ".join(f"{dimension}={label!r}" for dimension, label in first.items())
    return repr(first)
