"""The figure of when runs name the best arm."""

from typing import Any

import numpy as np
import xarray as xr

from glbjax.analysis import labels
from glbjax.analysis.drawing import styles
from glbjax.analysis.drawing.group import Words
from glbjax.analysis.drawing.sheet import Sheet, Titles
from glbjax.analysis.statistics import pairings, whole
from glbjax.errors import InputError


def stopping(
    runs: xr.Dataset,
    *,
    ax: Any = None,
    width: float | None = None,
    columns: int | None = None,
    legend: bool = True,
    titles: Titles = True,
    note: bool = True,
) -> Any:
    """The share of seeds that have stopped by each round, for the runs of `gb.identify`.

    A curve that ends below 1 has seeds that never stopped. A shaded area, if there is one, is the share that has named
    a wrong arm.

    Args:
        runs: The Dataset of `gb.identify`, or a selection from it.
        ax: The axes to draw in, one for each panel; by default those of a new figure.
        width: The width of a new figure in inches, at which it is to be printed. By default it grows with its panels.
        columns: The number of panels in each row of a new figure.
        legend: Whether to add the legend.
        titles: False for no titles, a list with one for each panel, or a mapping from environments' labels to titles.
        note: Whether to add a line that says what is drawn.

    Returns:
        The axes, or an array of them if there are several panels.
    """
    sheet = Sheet(ax, width, columns, legend, titles, note)
    runs = whole(runs)
    if "stopped" not in runs:
        raise InputError("these runs have no stopping times; gb.identify gives them")
    numbers = styles.numbers(runs)
    first = max(1, float(runs.stopping_time.min())) / 1.5
    last = 1.5 * max(1, float(runs.stopping_time.max())) if runs.stopped.all() else float(runs.stopping_time.max())
    rounds = np.geomspace(first, last, 600)
    lines = {}
    seeds = []
    for environment, panel in enumerate(sheet.open(labels.environment_titles(runs))):
        for policy, pairing in enumerate(pairings(runs, environment)):
            if not pairing.played.any():
                continue
            has_stopped = pairing.values("stopped") & (pairing.values("stopping_time") <= rounds[:, None])
            look = styles.curve(numbers[pairing.policy]) | sheet.stroke() | {"label": pairing.policy}
            (lines[policy],) = panel.plot(rounds, has_stopped.mean(axis=1), **look)
            wrong = (has_stopped & ~pairing.values("correct")).mean(axis=1)
            if wrong.any():
                panel.fill_between(rounds, wrong, color=look["color"], alpha=0.3, linewidth=0)
            seeds.append(int(pairing.played.sum()))
        panel.set(xscale="log", xlim=(first, last), ylim=(-0.03, 1.03))
    entries = [(lines[policy], labels.flagged(runs, policy)) for policy in sorted(lines)]
    errors = "shaded: named a wrong arm" if (runs.stopped & ~runs.correct).any() else "none named a wrong arm"
    return sheet.finish(Words("round", "share of seeds stopped", f"{labels.count_of(seeds)}; {errors}", entries))
