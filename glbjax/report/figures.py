"""The figures that suit a Dataset, drawn with no window."""

import functools
import io
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from glbjax.analysis import curves, notation, outcomes, statistics, swept
from glbjax.analysis.drawing.sheet import PaperFigure
from glbjax.analysis.statistics import summary
from glbjax.report import captions

# The most environments and policies in a figure, and the most figures of each kind of sweep.
_ENVIRONMENTS = 12
_POLICIES = 20
_SWEEPS = 8
_PIXELS = 1700
"""The width of a printed figure's image on the page."""
_ENTRIES = 6
"""A vector metric of at most this many entries gets a figure for each."""
_DWARFING = 10
"""A curve that ends this many times higher than the median one would flatten the rest on a linear axis."""
_DRAWN_APART = ("regret", "radius", "refits_so_far")


class Drawing(NamedTuple):
    """A figure that is not yet drawn."""

    name: str
    """The stem of its files. It never holds a user's text."""
    caption: str
    draw: Callable[..., Any]

    def render(self, *formats: str, **keywords: Any) -> list[bytes]:
        """The figure as a file of each format, such as "png" and "pdf". The keywords go to the plot."""
        figure = PaperFigure()
        self.draw(ax=figure, **keywords)
        dots_per_inch = 130 if keywords.get("width") is None else _PIXELS / max(keywords["width"], 4)
        files = [io.BytesIO() for _ in formats]
        for file, kind in zip(files, formats, strict=True):
            figure.savefig(file, format=kind, dpi=dots_per_inch)
            figure.set_layout_engine("none")  # the next file keeps this layout
        return [file.getvalue() for file in files]


def _legible(runs: xr.Dataset) -> tuple[xr.Dataset, str]:
    """As much of the runs as a figure can show, and a sentence on what is left out."""
    note = ""
    if (count := runs.sizes["environment"]) > _ENVIRONMENTS:
        runs = runs.isel(environment=np.linspace(0, count - 1, _ENVIRONMENTS).round().astype(int))
        note += f" It shows {_ENVIRONMENTS} of the {count:,} environments, evenly spaced."
    if (count := runs.sizes["policy"]) > _POLICIES:
        means = summary(runs)["mean"].unstack(sort=False)
        places = means.rank(axis=1, na_option="bottom").mean().reset_index(drop=True)
        names = runs.coords.get("policy_name", runs.policy).values
        within_name = places.groupby(names).rank(method="first")
        best_first = np.lexsort([places, within_name])
        runs = runs.isel(policy=np.sort(best_first[:_POLICIES]))
        note += f" It shows {_POLICIES} of the {count:,} policies: the best points of each sweep."
    return runs, note


def _is_long(runs: xr.Dataset) -> bool:
    """Whether the rounds need a logarithmic axis."""
    return bool(runs.t[-1] > 10**6)


def _regret_axes(runs: xr.Dataset) -> tuple[bool | str, str]:
    """Which axes of the regret curves are logarithmic, and a sentence that says so."""
    if _is_long(runs):
        return True, " Both axes are logarithmic."
    for _, means in summary(runs)["mean"].dropna().groupby(level=0):
        if means.max() > _DWARFING * means.quantile(0.5, interpolation="lower") > 0:
            return "y", " The vertical axis is logarithmic."
    return False, ""


def over_rounds(runs: xr.Dataset) -> Iterator[Drawing]:
    """The curves that `glbjax run` saves."""
    runs, note = _legible(runs)
    if "stopped" in runs:
        yield Drawing("stopping", captions.stopping(runs) + note, functools.partial(curves.stopping, runs))
    log, axes = _regret_axes(runs)
    caption = captions.curve(runs, "Cumulative regret") + axes + note
    yield Drawing("regret", caption, functools.partial(curves.regret, runs, log=log))
    if "radius" in runs and runs.radius.notnull().any():
        caption = captions.curve(runs, "The radius of each confidence set", 0.95) + note
        yield Drawing("radius", caption, functools.partial(curves.radius, runs))
    if "refits_so_far" in runs:
        caption = captions.curve(runs, "The number of refits", 0.95) + note
        yield Drawing("refits", caption, functools.partial(curves.refits, runs))


def metric_names(runs: xr.Dataset) -> list[str]:
    """Those of the user's metrics, in the order that numbers their files."""
    recorded = notation.configuration(runs).get("metrics") or {}
    return [name for name in recorded if name in runs.data_vars and name not in _DRAWN_APART]


def _entries(runs: xr.Dataset, name: str) -> list[dict[str, int]]:
    """The position of each entry of a short vector metric. Any other metric is one entry, which needs no position."""
    dimensions = statistics.further_dimensions(runs[name])
    shape = [runs.sizes[dimension] for dimension in dimensions]
    if not 1 <= math.prod(shape) <= _ENTRIES:
        return [{}]
    return [dict(zip(dimensions, position, strict=True)) for position in np.ndindex(*shape)]


def of_metrics(runs: xr.Dataset) -> tuple[list[Drawing], list[str]]:
    """The curves of the recorded metrics, and for each metric that has none, the reason."""
    names = metric_names(runs)
    runs, note = _legible(runs)
    drawings = []
    reasons = []
    for number, name in enumerate(names, 1):
        own = []
        for position in _entries(runs, name):
            part = runs.isel(position)
            if reason := statistics.why_no_curve(part, name):
                continue
            stem = "-".join(map(str, ["metric", number, *position.values()]))
            entry = "".join(f", {dimension} {index}" for dimension, index in position.items())
            draw = functools.partial(curves.curve, part, name, log=_is_long(runs))
            own.append(Drawing(stem, captions.curve(runs, f"The metric {name}{entry}") + note, draw))
        drawings += own
        if not own:
            reasons.append(f"Not drawn: {reason}.{note}")
    return drawings, reasons


def _within_panel_limit(runs: xr.Dataset, shown: tuple[str, ...]) -> tuple[xr.Dataset | None, str]:
    """As much of the runs as a figure over the `shown` coordinates can hold, if any, and a sentence on the rest."""
    if 0 < swept.panel_count(runs, shown) <= _ENVIRONMENTS:
        return runs, ""
    part = runs.isel(environment=slice(_ENVIRONMENTS))
    if 0 < swept.panel_count(part, shown) <= _ENVIRONMENTS:
        return part, f" It shows the first {_ENVIRONMENTS} environments."
    return None, ""


def _over_sweeps(runs: xr.Dataset) -> Iterator[Drawing]:
    coordinates = swept.swept_coordinates(runs)[:_SWEEPS]
    for number, x in enumerate(coordinates, 1):
        part, note = _within_panel_limit(runs, (x,))
        if part is not None:
            caption = captions.final_regret(part, swept.symbol_of(x)) + note
            yield Drawing(f"sweep-{number}", caption, functools.partial(swept.sweep, part, x))
    pairs = list(itertools.combinations(coordinates, 2))[:_SWEEPS]
    for number, (x, y) in enumerate(pairs, 1):
        part, note = _within_panel_limit(runs, (x, y))
        if part is not None:
            settings = [swept.symbol_of(name) for name in (x, y) if swept.is_setting(name)]
            caption = captions.heatmap(part, swept.symbol_of(x), swept.symbol_of(y), settings) + note
            yield Drawing(f"heatmap-{number}", caption, functools.partial(swept.heatmap, part, x, y))


def standard(runs: xr.Dataset) -> Iterator[Drawing]:
    """The figures of the report, apart from those of the metrics. The first is the one that the runs are for."""
    yield from over_rounds(runs)
    part, note = _legible(runs)
    log, axes = _regret_axes(part)
    caption = captions.curve(part, "Cumulative regret", 0.8) + axes + note
    yield Drawing("quantiles", caption, functools.partial(curves.regret, part, band="quantile", level=0.8, log=log))
    yield Drawing("distribution", captions.distribution(part) + note, functools.partial(outcomes.distribution, part))
    caption = captions.cost(part, is_fair=outcomes.stored_timing(part) is not None) + note
    yield Drawing("cost", caption, functools.partial(outcomes.cost, part))
    yield from _over_sweeps(runs)
