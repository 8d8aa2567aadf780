"""Curves against rounds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from glbjax import validation
from glbjax.analysis import look
from glbjax.analysis.statistics import mean_interval, pairings, whole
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
    if bool(bounds) if log is None else validation.flag("log", log):
        for panel in axes:
            panel.set(xscale="log", yscale="log")
    return look.returned(axes)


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
    level = validation.probability("level", level)
    if band is not None:
        validation.choice("band", band, ("ci", "quantile"))
    others = _checked_bounds(bounds, (runs.sizes["environment"], runs.sizes["t"]))
    axes = look.panels(ax, runs.sizes["environment"], entries=[*map(str, runs.policy.values), *others])
    for i, panel in enumerate(axes):
        lines, seeds = _draw(panel, runs, i, name, band, level)
        for j, (label, values) in enumerate(others.items()):
            lines += panel.plot(runs.t, values[i], label=label, **look.style(j + 1) | {"color": "0.45", "linewidth": 1})
        if lines:
            look.add_legend(panel, lines, [line.get_label() for line in lines])
        look.finish(panel, str(runs.environment.values[i]), _caption(seeds, band, level), "round", meaning)
        panel.margins(x=0)
    return axes


def _caption(seeds: list[int], band: str | None, level: float) -> str:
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
    t, lines, seeds = runs.t.values, [], []
    for i, pairing in enumerate(pairings(runs, environment)):
        values = pairing.values(name)
        if not len(values) or (name == "radius" and np.isnan(values).all()):
            continue
        mean, low, high = mean_interval(values, level)
        if band == "quantile":
            low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
        label = look.flagged(pairing.policy, pairing.values("failed_fits"))
        lines += ax.plot(t, mean, label=label, **look.style(i, marked=len(t) == 1))
        seeds.append(len(values))
        if band is not None and len(values) > 1:
            alpha = 0.18 if runs.sizes["policy"] <= 7 else 0.09
            ax.fill_between(t, low, high, color=lines[-1].get_color(), alpha=alpha, linewidth=0)
    return lines, seeds
