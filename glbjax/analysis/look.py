"""What the figures share: panels, colours, legends and titles. Users' labels are never read as formulas."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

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
    return line | ({"marker": _MARKERS[i % len(_MARKERS)], "markersize": 5} if marked else {})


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
        beside = _INSIDE < len(entries) <= STYLES
        columns = min(count, 2 if beside or count == 4 else 3)
        width = 6.4 + beside * (0.8 + 0.07 * min(40, max(map(len, entries), default=0)))
        height = max(4.4, 1.2 + 0.28 * rows, beside * (1 + 0.2 * sum(1 + len(entry) // 40 for entry in entries)))
        ax.set_size_inches(width * columns, height * -(-count // columns))
        ax.set_layout_engine("constrained")
        ax = [ax.add_subplot(-(-count // columns), columns, 1 + i) for i in range(count)]
    axes = np.array(ax, dtype=object).ravel()
    if len(axes) != count:
        raise InputError(f"{count} {what}(s) need as many axes, got {len(axes)}; select with runs.sel(...)")
    return axes


def returned(axes: np.ndarray) -> Any:
    return axes[0] if len(axes) == 1 else axes


def wrapped(label: Any, width: int = 40) -> str:
    return textwrap.fill(str(label), width, max_lines=3, placeholder="…")


def add_legend(ax: Any, handles: list[Any], labels: list[str], beside: bool = False) -> None:
    """A $ starts no formula, and a leading _ hides nothing. Past `STYLES` curves a legend could not tell them apart."""
    if len(labels) > STYLES:
        handles, labels = [ax.plot([], [], " ")[0]], [f"{len(labels):,} curves; select fewer for a legend"]
    place: dict[str, Any] = {}
    if beside or len(labels) > _INSIDE:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"}
    for text in ax.legend(handles, list(map(wrapped, labels)), frameon=False, handlelength=3, **place).get_texts():
        text.set_parse_math(False)


def name_ticks(axis: Any, labels: Sequence[Any]) -> None:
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
    least, most = min(seeds, default=0), max(seeds, default=0)
    return f"{least:,} to {most:,} seeds" if least < most else f"{most:,} seed{'s' * (most != 1)}"


def flagged(label: str, failed_fits: np.ndarray) -> str:
    failing = np.count_nonzero(failed_fits)
    return f"{label} (failed fits in {failing:,} of the seeds)" if failing else label


def log_axis(ax: Any, which: str, values: np.ndarray) -> None:
    """A logarithmic axis, with its ticks at the values if they are few and clear of each other."""
    ax.set(**{f"{which}scale": "log"})
    steps = np.diff(np.log(np.sort(values)))
    if steps.min() > steps.sum() / 12:
        axis = getattr(ax, f"{which}axis")
        axis.set_ticks(values, [f"{value:.3g}" for value in values])
        axis.set_ticks([], minor=True)
