"""Curves against rounds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from glbjax import validation
from glbjax.analysis import notation
from glbjax.analysis.drawing import styles, ticks
from glbjax.analysis.drawing.group import Words
from glbjax.analysis.drawing.sheet import Sheet
from glbjax.analysis.statistics import PairingRuns, pairings, played, whole, why_no_curve
from glbjax.errors import InputError
from glbjax.keywords import documented_like, with_keywords_of
from glbjax.metrics.standard import RUN
from glbjax.results.intervals import mean_interval, standard_error

Bounds = Mapping[str, Any] | None
_BANDS = {
    "ci": "pointwise {percent:g}% confidence interval of the mean",
    "se": "±1 standard error of the mean",
    "sd": "±1 standard deviation",
    "quantile": "middle {percent:g}% of seeds",
}


@with_keywords_of(Sheet)
def curve(
    runs: xr.Dataset,
    name: str,
    *,
    band: str | None = "ci",
    level: float = 0.95,
    bounds: Bounds = None,
    log: bool | str | None = None,
    **layout: Any,
) -> Any:
    """The mean of a recorded variable against rounds, with a curve for each policy and a panel for each environment.

    A policy that cannot give the variable is left out. No seed is: where one is not finite the curve has a gap, and the
    legend counts such seeds. If a curve reaches zero or below, a logarithmic vertical axis is linear around zero.

    Args:
        name: A metric's name, or any other variable with one number for each seed and recorded round. Of a vector,
            select one entry first, as in `runs.sel(arm=0)`.
        band: What is shaded at each round: "ci" for a confidence interval of the mean, "se" for one standard error
            either way, "sd" for one standard deviation of the seeds, "quantile" for the central `level` of
            them, or None.
        level: The confidence level, or the share of the seeds.
        bounds: Other curves by label, such as those of `gb.theory`. Each has a value for each of `runs.t`, or a row
            of them for each environment.
        log: Which axes are logarithmic: True for both, "x" or "y". By default both are with `bounds`, and else
            neither. "y" keeps one huge curve from flattening the rest.
    """
    runs = whole(runs)
    _check_variable(runs, name)
    logarithmic = _logarithmic_axes(log, bounds)
    sheet, words = _curves(runs, name, "x" in logarithmic, band, level, bounds, **layout)
    if "y" in logarithmic:
        ticks.log_heights(sheet.panels)
    return sheet.finish(words)


@with_keywords_of(curve)
def regret(runs: xr.Dataset, *, log: bool | str | None = None, **keywords: Any) -> Any:
    """Mean regret against rounds, with a curve for each policy and a panel for each environment."""
    logarithmic = _logarithmic_axes(log, keywords.get("bounds"))
    sheet, words = _curves(whole(runs), "regret", "x" in logarithmic, **keywords)
    for panel in sheet.panels:
        if "y" in logarithmic:
            panel.set_yscale("log")
        if logarithmic == "y":
            ticks.skip_first_rise(panel)
    return sheet.finish(words._replace(y="cumulative regret"))


@documented_like(curve)
@with_keywords_of(Sheet)
def difference(
    runs: xr.Dataset,
    baseline: str,
    name: str = "regret",
    *,
    band: str | None = "ci",
    level: float = 0.95,
    **layout: Any,
) -> Any:
    """Each policy's mean regret minus a baseline's, against rounds, with a panel for each environment.

    The difference is taken seed by seed, on the seeds that both have played. So it can separate curves whose own
    bands overlap. Below 0, a policy has less regret than the baseline.

    Args:
        baseline: A policy's label.
        name: The variable to compare, which may also be a metric.
    """
    runs = whole(runs)
    _check_variable(runs, name)
    labels = [str(label) for label in runs.policy.values]
    place = labels.index(validation.choice("baseline", baseline, labels))
    values = runs[name].values.astype(float)
    there = played(runs)
    if not there[:, place].any():
        raise InputError(f"the baseline {baseline!r} was skipped, or has played no seed yet; choose another")
    with np.errstate(invalid="ignore"):  # infinite values have no difference
        gaps = values - values[:, [place]]
    # Curves leave out the seeds that are "spared", which here are those that either policy lacks.
    paired = runs.assign({name: (runs[name].dims, gaps), "spared": (RUN, ~(there & there[:, [place]]))})
    sheet, words = _curves(paired, name, False, band, level, baseline=baseline, **layout)
    return sheet.finish(words._replace(y=f"difference in {name}", note=f"paired, {words.note}"))


@documented_like(curve)
@with_keywords_of(Sheet)
def radius(runs: xr.Dataset, *, band: str | None = "quantile", level: float = 0.95, **layout: Any) -> Any:
    """The mean radius of each policy's confidence set against logarithmic rounds, for runs with `coverage=True`.

    Policies that keep no set are left out.
    """
    runs = whole(runs)
    if "radius" not in runs or runs.radius.isnull().all():
        raise InputError("these runs hold no radius: simulate a policy that keeps a confidence set, with coverage=True")
    sheet, words = _curves(runs, "radius", True, band, level, **layout)
    return sheet.finish(words._replace(y="radius of the confidence set"))


@documented_like(curve)
@with_keywords_of(Sheet)
def refits(
    runs: xr.Dataset, *, band: str | None = "quantile", level: float = 0.95, bounds: Bounds = None, **layout: Any
) -> Any:
    """The mean number of refits so far against logarithmic rounds, for runs with `record_refits=True`."""
    runs = whole(runs)
    if "refits_so_far" not in runs:
        raise InputError("these runs hold only the final number of refits: simulate with record_refits=True")
    sheet, words = _curves(runs, "refits_so_far", True, band, level, bounds, **layout)
    return sheet.finish(words._replace(y="refits"))


def _check_variable(runs: xr.Dataset, name: str) -> None:
    validation.choice("variable", name, [str(variable) for variable in runs.data_vars])
    if reason := why_no_curve(runs, name):
        raise InputError(reason)


def _logarithmic_axes(log: bool | str | None, bounds: Bounds) -> str:
    """The names of the axes that are logarithmic: "", "x", "y" or "xy"."""
    if isinstance(log, str):
        return validation.choice("axis for log", log, ("x", "y"))
    both = bool(bounds) if log is None else validation.flag("log", log)
    return "xy" if both else ""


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
    runs: xr.Dataset,
    name: str,
    log_rounds: bool,
    band: str | None = "ci",
    level: float = 0.95,
    bounds: Bounds = None,
    baseline: str | None = None,
    **layout: Any,
) -> tuple[Sheet, Words]:
    """Draws the variable `name` in a panel for each environment. The legend marks the policy `baseline`."""
    sheet = Sheet(**layout)
    level = validation.probability("level", level)
    if band is not None:
        validation.choice("band", band, _BANDS)
    others = _checked_bounds(bounds, (runs.sizes["environment"], runs.sizes["t"]))
    chosen = sheet.styles([*notation.study_labels(runs, "policy"), *others])
    lines = {}
    seeds = []
    bound_lines = {}
    for environment, panel in enumerate(sheet.open(notation.environment_titles(runs))):
        for policy, pairing in enumerate(pairings(runs, environment)):
            values = pairing.values(name).astype(float)
            # Every policy has a regret, so one that is all NaN has failed, and stays in the legend.
            if not len(values) or (name != "regret" and np.isnan(values).all()):
                continue
            style = styles.curve if runs.sizes["t"] > 1 else styles.marked
            look = style(chosen.numbers[pairing.policy]) | sheet.stroke() | chosen.keywords(pairing.policy)
            lines[policy] = _draw(panel, runs, values, look, band, level)
            seeds.append(len(values))
        if not panel.lines:
            empty = panel.text(0.5, 0.5, "", transform=panel.transAxes, ha="center", va="center")
            sheet.lettering.write(empty, "no policy has values here", "legend", 0.7 * panel.bbox.width)
        for number, (label, values) in enumerate(others.items(), 1):
            thin_grey = styles.curve(number) | sheet.stroke(0.6) | {"color": "0.45"}
            (bound_lines[label],) = panel.plot(runs.t, values[environment], **thin_grey | chosen.keywords(label))
        panel.update_datalim([(0, 0)], updatey=False)  # a linear axis starts at round 0
        panel.margins(x=0)
        if log_rounds:
            panel.set_xscale("log")
    entries = []
    for policy in sorted(lines):
        label = str(runs.policy.values[policy])
        role = " (baseline)" if label == baseline else ""
        entries.append((lines[policy], chosen.name(label, role + _faults(runs, policy, name))))
    entries += [(line, chosen.name(label)) for label, line in bound_lines.items()]
    return sheet, Words("round", name, _note(seeds, band, level), entries)


def _note(seeds: list[int], band: str | None, level: float) -> str:
    if set(seeds) == {1}:
        return "one seed, no interval"
    note = f"mean of {notation.count_of(seeds)}"
    if band is None:
        return note
    return f"{note}; bands: {_BANDS[band].format(percent=100 * level)}"


def _edges(values: np.ndarray, band: str, level: float) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the upper edge of the band of `values`, which have shape (seeds, rounds)."""
    if band == "ci":
        _, low, high = mean_interval(values, level)
        return low, high
    if band == "quantile":
        low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return low, high
    spread = standard_error(values) if band == "se" else values.std(axis=0, ddof=1)
    mean = values.mean(axis=0)
    return mean - spread, mean + spread


@np.errstate(invalid="ignore")  # an infinite value has no band
def _draw(
    panel: Any, runs: xr.Dataset, values: np.ndarray, look: dict[str, Any], band: str | None, level: float
) -> Any:
    """Draws the mean of `values`, of shape (seeds, rounds), in its band, and returns the line."""
    (line,) = panel.plot(runs.t.values, values.mean(axis=0), **look)
    if band is not None and len(values) > 1:
        low, high = _edges(values, band, level)
        opacity = 0.18 if runs.sizes["policy"] <= 7 else 0.09
        panel.fill_between(runs.t.values, low, high, color=look["color"], alpha=opacity, linewidth=0)
    return line


def _faults(runs: xr.Dataset, policy: int, name: str) -> str:
    """What follows the policy's name in the legend if some seeds failed or left a gap in a curve."""
    faulty = np.zeros(runs.sizes["seed"], bool)
    for environment in range(runs.sizes["environment"]):
        pairing = PairingRuns(runs, (environment, policy))
        finite = np.isfinite(pairing.values(name))
        # A round in which no seed has a value yet, as before the first fit, is no fault.
        faulty[pairing.played] |= (~finite & finite.any(axis=0)).any(axis=1)
    if faulty.any() and not runs.failed_fits.values[:, policy].any():
        return f" (not finite in {faulty.sum():,} of the seeds)"
    return notation.failures(runs, policy)


@with_keywords_of(Sheet)
def stopping(runs: xr.Dataset, **layout: Any) -> Any:
    """The share of seeds that have stopped by each round, for the runs of `gb.identify`.

    A curve that ends below 1 has seeds that never stopped. A shaded area, if there is one, is the share that has named
    a wrong arm.

    Args:
        runs: The Dataset of `gb.identify`, or a selection from it.
    """
    sheet = Sheet(**layout)
    runs = whole(runs)
    if "stopped" not in runs:
        raise InputError("these runs have no stopping times; gb.identify gives them")
    chosen = sheet.styles(notation.study_labels(runs, "policy"))
    first = max(1, float(runs.stopping_time.min())) / 1.5
    last = 1.5 * max(1, float(runs.stopping_time.max())) if runs.stopped.all() else float(runs.stopping_time.max())
    rounds = np.geomspace(first, last, 600)
    entries = {}
    seeds = []
    for environment, panel in enumerate(sheet.open(notation.environment_titles(runs))):
        for policy, pairing in enumerate(pairings(runs, environment)):
            if not pairing.played.any():
                continue
            has_stopped = pairing.values("stopped") & (pairing.values("stopping_time") <= rounds[:, None])
            look = styles.curve(chosen.numbers[pairing.policy]) | sheet.stroke() | chosen.keywords(pairing.policy)
            (line,) = panel.plot(rounds, has_stopped.mean(axis=1), **look)
            entries[policy] = (line, chosen.name(pairing.policy, notation.failures(runs, policy)))
            wrong = (has_stopped & ~pairing.values("correct")).mean(axis=1)
            if wrong.any():
                panel.fill_between(rounds, wrong, color=look["color"], alpha=0.3, linewidth=0)
            seeds.append(int(pairing.played.sum()))
        panel.set(xscale="log", xlim=(first, last), ylim=(-0.03, 1.03))
    legend = [entries[policy] for policy in sorted(entries)]
    errors = "shaded: named a wrong arm" if (runs.stopped & ~runs.correct).any() else "none named a wrong arm"
    return sheet.finish(Words("round", "share of seeds stopped", f"{notation.count_of(seeds)}; {errors}", legend))
