"""Curves against rounds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from glbjax import validation
from glbjax.analysis import look
from glbjax.analysis.statistics import DIMENSIONS, PairingRuns, mean_interval, pairings, whole
from glbjax.errors import InputError

Bounds = Mapping[str, Any] | None


def regret(
    runs: xr.Dataset,
    *,
    ax: Any = None,
    band: str | None = "ci",
    level: float = 0.95,
    bounds: Bounds = None,
    log: bool | None = None,
) -> Any:
    """Mean regret against rounds, with a curve for each policy and a panel for each environment.

    Args:
        runs: The Dataset of `gb.simulate`, or a selection from it.
        ax: The axes to draw in, one for each environment; by default those of a new figure.
        band: "ci" shades a confidence interval for the mean at each round, "quantile" shades the middle of the
            seeds, and None shades nothing.
        level: The confidence level, or the share of the seeds.
        bounds: Other curves by label, such as those of `gb.theory`. Each has a value for each of `runs.t`, or a row
            of them for each environment.
        log: Whether both axes are logarithmic; by default only with `bounds`.

    Returns:
        The axes, or an array of them if there are several environments.
    """
    axes = _curves(whole(runs), "regret", "cumulative regret", ax, band, level, bounds)
    if _wants_log(log, bounds):
        for panel in axes:
            panel.set(xscale="log", yscale="log")
    return look.returned(axes)


def curve(
    runs: xr.Dataset,
    name: str,
    *,
    ax: Any = None,
    band: str | None = "ci",
    level: float = 0.95,
    bounds: Bounds = None,
    log: bool | None = None,
) -> Any:
    """The mean of a recorded variable against rounds, with a curve for each policy and a panel for each environment.

    A policy that cannot give the variable is left out. No seed is: where one is not finite the curve has a gap, and
    the legend counts such seeds.

    Args:
        runs: The Dataset of `gb.simulate`, or a selection from it.
        name: A metric's name, or any other variable with one number for each seed and recorded round. Of a vector,
            select one entry first, as in `runs.sel(arm=0)`.
        ax: The axes to draw in, one for each environment; by default those of a new figure.
        band: "ci", "quantile" or None, as for `regret`.
        level: The confidence level, or the share of the seeds.
        bounds: Other curves by label, as for `regret`.
        log: Whether both axes are logarithmic; by default only with `bounds`. If a curve reaches zero or below, the
            vertical axis is linear around zero.

    Returns:
        The axes, or an array of them if there are several environments.
    """
    runs = whole(runs)
    validation.choice("variable", name, [str(variable) for variable in runs.data_vars])
    if reason := why_no_curve(runs, name):
        raise InputError(reason)
    logarithmic = _wants_log(log, bounds)
    axes = _curves(runs, name, look.wrapped(name), ax, band, level, bounds)
    if logarithmic:
        for panel in axes:
            panel.set_xscale("log")
            _log_heights(panel)
    return look.returned(axes)


def further_dimensions(variable: xr.DataArray) -> list[str]:
    """The dimensions that make a variable a vector or an array in each round, such as "arm"."""
    return [str(dimension) for dimension in variable.dims if dimension not in DIMENSIONS]


def why_no_curve(runs: xr.Dataset, name: str) -> str | None:
    """Why `curve` cannot draw a variable of runs that are `whole`, and what to do instead; None if it can."""
    variable = runs[name]
    if "t" not in variable.dims:
        return f"{name!r} is not recorded over the rounds, so it has no curve; read its values with runs[{name!r}]"
    if further := further_dimensions(variable):
        return (
            f"{name!r} has several numbers in each round, along {' and '.join(map(repr, further))}; select one, as in "
            f"gb.plot.curve(runs.sel({_first_entry(runs, further)}), {name!r})"
        )
    if absent := [dimension for dimension in DIMENSIONS if dimension not in variable.dims]:
        return (
            f"{name!r} lacks the dimension {absent[0]!r}, and a curve needs a value for each environment, policy, seed "
            "and round; add it with .broadcast_like(runs.regret)"
        )
    if variable.dtype.kind not in "biuf":
        return f"{name!r} holds {variable.dtype} values, and a curve needs real numbers"
    if variable.isnull().all():
        return f"{name!r} is NaN throughout, since none of these policies gives it; simulate or select one that does"
    return None


def _first_entry(runs: xr.Dataset, dimensions: list[str]) -> str:
    """The arguments of `sel` that pick the first entry along each dimension, as Python."""
    first = {dimension: runs[dimension].values.tolist()[0] for dimension in dimensions}
    if all(dimension.isidentifier() for dimension in dimensions):
        return ", ".join(f"{dimension}={label!r}" for dimension, label in first.items())
    return repr(first)


def _wants_log(log: bool | None, bounds: Bounds) -> bool:
    if log is None:
        return bool(bounds)
    return validation.flag("log", log)


def _log_heights(ax: Any) -> None:
    """Makes the vertical axis logarithmic, without hiding a value that is zero or negative."""
    heights = np.array([height for line in ax.lines for height in line.get_ydata()], float)
    heights = heights[np.isfinite(heights)]
    if not heights.any():
        return
    if heights.min() > 0:
        ax.set_yscale("log")
        return
    sizes = np.abs(heights[heights != 0])
    # A value that is zero but for rounding must not stretch the axis over many empty decades.
    smallest = max(sizes.min(), 1e-6 * sizes.max())
    ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(smallest)))


def radius(runs: xr.Dataset, *, ax: Any = None, band: str | None = "quantile", level: float = 0.95) -> Any:
    """The mean radius of each policy's confidence set against rounds, on a logarithmic axis.

    It takes the Dataset of `gb.simulate(..., coverage=True)`, and keywords as for `regret`. Policies that keep no set
    are left out.
    """
    runs = whole(runs)
    if "radius" not in runs or runs.radius.isnull().all():
        raise InputError("these runs hold no radius: simulate a policy that keeps a confidence set, with coverage=True")
    return _over_log_rounds(_curves(runs, "radius", "radius of the confidence set", ax, band, level, None))


def refits(
    runs: xr.Dataset, *, ax: Any = None, band: str | None = "quantile", level: float = 0.95, bounds: Bounds = None
) -> Any:
    """The mean number of refits so far against rounds, on a logarithmic axis.

    It takes the Dataset of `gb.simulate(..., record_refits=True)`, and keywords as for `regret`.
    """
    runs = whole(runs)
    if "refits_so_far" not in runs:
        raise InputError("these runs hold only the final number of refits: simulate with record_refits=True")
    return _over_log_rounds(_curves(runs, "refits_so_far", "refits", ax, band, level, bounds))


def _over_log_rounds(axes: np.ndarray) -> Any:
    for panel in axes:
        panel.set_xscale("log")
    return look.returned(axes)


def _checked_bounds(bounds: Bounds, shape: tuple[int, int]) -> dict[str, np.ndarray]:
    """Each bound as an array of `shape`, which is (environments, recorded rounds)."""
    if not isinstance(bounds, Mapping | None):
        raise InputError('bounds must map labels to values, as in {"Theorem 3": gb.theory.regret_bound(...)}')
    checked = {}
    for label, values in (bounds or {}).items():
        if np.shape(values) not in (shape, shape[1:]):
            raise InputError(
                f"the bound {label!r} has shape {np.shape(values)}, but needs a value for each of the {shape[1]} "
                "recorded rounds: compute it with horizon=runs.t"
            )
        checked[str(label)] = validation.array(f"the bound {label!r}", np.broadcast_to(values, shape), ("row", "t"))
    return checked


def _curves(
    runs: xr.Dataset, name: str, meaning: str, ax: Any, band: str | None, level: float, bounds: Bounds
) -> np.ndarray:
    """Draws the variable `name` in a panel for each environment. `meaning` names the vertical axis."""
    level = validation.probability("level", level)
    if band is not None:
        validation.choice("band", band, ("ci", "quantile"))
    others = _checked_bounds(bounds, (runs.sizes["environment"], runs.sizes["t"]))
    axes = look.panels(ax, runs.sizes["environment"], entries=[*map(str, runs.policy.values), *others])
    for i, panel in enumerate(axes):
        lines, seeds = _draw(panel, runs, i, name, band, level)
        for j, (label, values) in enumerate(others.items()):
            thin_grey = look.style(j + 1) | {"color": "0.45", "linewidth": 1}
            lines += panel.plot(runs.t, values[i], label=label, **thin_grey)
        if lines:
            look.add_legend(panel, lines, [line.get_label() for line in lines])
        look.finish(panel, str(runs.environment.values[i]), _caption(seeds, band, level), "round", meaning)
        panel.margins(x=0)
    return axes


def _caption(seeds: list[int], band: str | None, level: float) -> str:
    if not seeds:
        return "no policy has values here"
    if set(seeds) == {1}:
        return "one seed, no interval"
    meaning = {
        None: "",
        "ci": f"; bands: pointwise {100 * level:g}% confidence interval of the mean",
        "quantile": f"; bands: middle {100 * level:g}% of seeds",
    }
    return f"mean of {look.count_of(seeds)}{meaning[band]}"


def _draw(
    ax: Any, runs: xr.Dataset, environment: int, name: str, band: str | None, level: float
) -> tuple[list[Any], list[int]]:
    """The lines of one panel, and the seeds behind each."""
    rounds = runs.t.values
    opacity = 0.18 if runs.sizes["policy"] <= 7 else 0.09
    lines = []
    seeds = []
    for i, pairing in enumerate(pairings(runs, environment)):
        values = pairing.values(name).astype(float)
        if not len(values):
            continue
        # Every policy has a regret, so one that is all NaN has failed, and stays in the legend.
        if name != "regret" and np.isnan(values).all():
            continue
        with np.errstate(invalid="ignore"):  # an infinite value has no interval
            mean, low, high = mean_interval(values, level)
            if band == "quantile":
                low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
        lines += ax.plot(rounds, mean, label=_label(pairing, values), **look.style(i, marked=len(rounds) == 1))
        seeds.append(len(values))
        if band is not None and len(values) > 1:
            ax.fill_between(rounds, low, high, color=lines[-1].get_color(), alpha=opacity, linewidth=0)
    return lines, seeds


def _label(pairing: PairingRuns, values: np.ndarray) -> str:
    """The policy's entry in the legend, which says if some seeds failed or left a gap in its curve."""
    failed_fits = pairing.values("failed_fits")
    finite = np.isfinite(values)
    # A round in which no seed has a value yet, as before the first fit, is no fault.
    faulty = (~finite & finite.any(axis=0)).any(axis=1)
    if faulty.any() and not failed_fits.any():
        return f"{pairing.policy} (not finite in {faulty.sum():,} of the seeds)"
    return look.flagged(pairing.policy, failed_fits)
