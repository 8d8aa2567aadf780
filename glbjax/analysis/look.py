"""What the figures share: panels, colours, legends and titles. Users' labels are never read as formulas."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from glbjax.analysis.wording import counted
from glbjax.errors import InputError

# Okabe and Ito's palette, less its yellow, which vanishes on white. Dashes tell the curves apart without colour.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "osD^v"
STYLES = len(_COLOURS) * len(_DASHES)
PANEL_LIMIT = 36
_INSIDE = 5
"""The most entries of a legend that lies on its panel."""


def style(i: int, marked: bool = False) -> dict[str, Any]:
    """The look of curve number i."""
    line = {"color": _COLOURS[i % len(_COLOURS)], "linestyle": _DASHES[i % len(_DASHES)], "linewidth": 1.8}
    if marked:
        line |= {"marker": _MARKERS[i % len(_MARKERS)], "markersize": 5}
    return line


def panels(ax: Any, count: int, what: str = "environment", *, entries: Sequence[str] = (), rows: int = 0) -> np.ndarray:
    """`count` axes: the given ones, or those of a given empty figure or a new one.

    A figure is sized for legends of `entries`, or for panels of `rows` named rows.
    """
    from matplotlib.figure import Figure  # slow to import

    if ax is None or isinstance(ax, Figure):
        if count > PANEL_LIMIT:
            raise InputError(
                f"a figure holds {PANEL_LIMIT} panels, and this needs {count:,}; select with runs.sel(...)"
            )
        if ax is None:
            from matplotlib import pyplot  # importing it picks a backend, which importing glbjax should not

            ax = pyplot.figure()
        ax = _fill(ax, count, entries, rows)
    axes = np.array(ax, dtype=object).ravel()
    if len(axes) != count:
        raise InputError(f"{count} {what}(s) need as many axes, got {len(axes)}; select with runs.sel(...)")
    return axes


def _fill(figure: Any, count: int, entries: Sequence[str], named_rows: int) -> list[Any]:
    """Sizes an empty figure, in inches, and adds `count` panels to it."""
    width = 6.4
    height = max(4.4, 1.2 + 0.28 * named_rows)
    legend_beside = _INSIDE < len(entries) <= STYLES
    if legend_beside:
        longest = min(40, max(map(len, entries)))
        legend_lines = sum(1 + len(entry) // 40 for entry in entries)
        width += 0.8 + 0.07 * longest
        height = max(height, 1 + 0.2 * legend_lines)
    most_columns = 2 if legend_beside or count == 4 else 3
    columns = min(count, most_columns)
    rows = math.ceil(count / columns)
    figure.set_size_inches(width * columns, height * rows)
    figure.set_layout_engine("constrained")
    return [figure.add_subplot(rows, columns, 1 + i) for i in range(count)]


def returned(axes: np.ndarray) -> Any:
    """What a plot returns: its one panel, or the array of them."""
    return axes[0] if len(axes) == 1 else axes


def wrapped(label: Any, width: int = 40) -> str:
    """The label on at most three lines of `width` characters."""
    return textwrap.fill(str(label), width, max_lines=3, placeholder="…")


def add_legend(ax: Any, handles: list[Any], labels: list[str], beside: bool = False) -> None:
    """Adds a legend of plain text, in which a $ starts no formula and a leading _ hides nothing.

    With more than `STYLES` curves a legend could not tell them apart, so it only counts them.
    """
    if len(labels) > STYLES:
        handles = ax.plot([], [], " ")
        labels = [f"{len(labels):,} curves; select fewer for a legend"]
    place: dict[str, Any] = {}
    if beside or len(labels) > _INSIDE:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"}
    legend = ax.legend(handles, list(map(wrapped, labels)), frameon=False, handlelength=3, **place)
    for text in legend.get_texts():
        text.set_parse_math(False)


def name_ticks(axis: Any, labels: Sequence[Any]) -> None:
    """Puts the labels, as plain text, at 0, 1, 2 and so on."""
    axis.set_ticks(range(len(labels)), list(map(wrapped, labels)), parse_math=False)


def finish(ax: Any, title: str, caption: str, x: str, y: str) -> None:
    """The title, a line under it that says what is shown, and the names of the axes."""
    ax.set_title(wrapped(title, 60), loc="left", parse_math=False, pad=18)
    note = ax.annotate(caption, (0, 1), (0, 4), "axes fraction", "offset points", fontsize="small", color="0.3")
    note.set_in_layout(False)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)


def count_of(seeds: Sequence[int]) -> str:
    """The seeds behind the curves of a panel, which differ in a partial folder."""
    least = min(seeds, default=0)
    most = max(seeds, default=0)
    if least < most:
        return f"{least:,} to {most:,} seeds"
    return counted(most, "seed")


def flagged(label: str, failed_fits: np.ndarray) -> str:
    """A policy's label, with the number of seeds in which a fit failed, if there are any."""
    if failing := np.count_nonzero(failed_fits):
        return f"{label} (failed fits in {failing:,} of the seeds)"
    return label


def log_axis(ax: Any, which: str, values: np.ndarray) -> None:
    """A logarithmic axis, with its ticks at the values if they are few and clear of each other."""
    ax.set(**{f"{which}scale": "log"})
    steps = np.diff(np.log(np.sort(values)))
    if steps.min() > steps.sum() / 12:
        axis = getattr(ax, f"{which}axis")
        axis.set_ticks(values, [f"{value:.3g}" for value in values])
        axis.set_ticks([], minor=True)
