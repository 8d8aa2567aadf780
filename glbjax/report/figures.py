"""The figures that suit a Dataset, drawn with no window."""

import functools
import io
import itertools
import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from glbjax.analysis import curves, outcomes, swept
from glbjax.analysis.statistics import summary

# The most environments and policies in a figure, and the most figures of each kind of sweep.
_ENVIRONMENTS = 12
_POLICIES = 20
_SWEEPS = 8
_ENTRIES = 6
"""A vector metric of at most this many entries gets a figure for each."""
_DRAWN_APART = ("regret", "radius", "refits_so_far")


class Drawing(NamedTuple):
    """A figure that is not yet drawn."""

    name: str
    """The stem of its files. It never holds a user's text."""
    caption: str
    draw: Callable[..., Any]

    def render(self, *formats: str) -> list[bytes]:
        """The figure as a file of each format, such as "png" and "pdf"."""
        import matplotlib  # slow to import
        from matplotlib.figure import Figure

        figure = Figure()
        self.draw(ax=figure)
        files = [io.BytesIO() for _ in formats]
        with matplotlib.rc_context({"pdf.fonttype": 42}):  # journals refuse the default, Type 3
            for file, kind in zip(files, formats, strict=True):
                figure.savefig(file, format=kind, dpi=130)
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


def over_rounds(runs: xr.Dataset) -> Iterator[Drawing]:
    """The curves that `glbjax run` saves."""
    runs, note = _legible(runs)
    yield Drawing("regret", f"Mean regret.{note}", functools.partial(curves.regret, runs, log=_is_long(runs)))
    if "radius" in runs and runs.radius.notnull().any():
        yield Drawing("radius", f"The radius of each confidence set.{note}", functools.partial(curves.radius, runs))
    if "refits_so_far" in runs:
        yield Drawing("refits", f"How often the model was fitted.{note}", functools.partial(curves.refits, runs))


def _entries(runs: xr.Dataset, name: str) -> list[dict[str, int]]:
    """The position of each entry of a short vector metric. Any other metric is one entry, which needs no position."""
    dimensions = curves.further_dimensions(runs[name])
    shape = [runs.sizes[dimension] for dimension in dimensions]
    if not 1 <= math.prod(shape) <= _ENTRIES:
        return [{}]
    return [dict(zip(dimensions, position, strict=True)) for position in np.ndindex(*shape)]


def of_metrics(runs: xr.Dataset) -> tuple[list[Drawing], list[str]]:
    """The curves of the recorded metrics, and for each metric that has none, the reason."""
    recorded = json.loads(runs.attrs["configuration"]).get("metrics") or {}
    names = [name for name in recorded if name in runs.data_vars and name not in _DRAWN_APART]
    runs, note = _legible(runs)
    drawings = []
    reasons = []
    for number, name in enumerate(names, 1):
        own = []
        for position in _entries(runs, name):
            part = runs.isel(position)
            if reason := curves.why_no_curve(part, name):
                continue
            stem = "-".join(map(str, ["metric", number, *position.values()]))
            entry = "".join(f", {dimension} {index}" for dimension, index in position.items())
            draw = functools.partial(curves.curve, part, name, log=_is_long(runs))
            own.append(Drawing(stem, f"The mean of the metric {name}{entry}.{note}", draw))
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
            draw = functools.partial(swept.sweep, part, x)
            yield Drawing(f"sweep-{number}", f"Final regret against {x}.{note}", draw)
    pairs = list(itertools.combinations(coordinates, 2))[:_SWEEPS]
    for number, (x, y) in enumerate(pairs, 1):
        part, note = _within_panel_limit(runs, (x, y))
        if part is not None:
            draw = functools.partial(swept.heatmap, part, x, y)
            yield Drawing(f"heatmap-{number}", f"Final regret over {x} and {y}.{note}", draw)


def standard(runs: xr.Dataset) -> Iterator[Drawing]:
    """The figures of the report, apart from those of the metrics."""
    part, note = _legible(runs)
    yield from over_rounds(runs)
    spread = functools.partial(curves.regret, part, band="quantile", level=0.8, log=_is_long(runs))
    yield Drawing("quantiles", f"Mean regret, and the spread of the seeds.{note}", spread)
    yield Drawing("distribution", f"Final regret over the seeds.{note}", functools.partial(outcomes.distribution, part))
    yield Drawing("cost", f"Final regret against compute time.{note}", functools.partial(outcomes.cost, part))
    yield from _over_sweeps(runs)
