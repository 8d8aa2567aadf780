"""Logarithmic axes. Each function treats all the panels of a plot alike, so that neighbours can be compared."""

from typing import Any

import numpy as np

WIDE = 30
"""Values that span more than this factor are shown on a logarithmic axis."""


def is_wide(values: Any) -> bool:
    values = np.asarray(values, float)
    values = values[np.isfinite(values)]
    return bool(len(values) and values.max() > WIDE * values.min() > 0)


def log_heights(panels: list[Any]) -> None:
    """Makes the vertical axes logarithmic, without hiding a value that is zero or negative."""
    heights = np.array([height for panel in panels for line in panel.lines for height in line.get_ydata()], float)
    heights = heights[np.isfinite(heights)]
    if not heights.any():
        return
    sizes = np.abs(heights[heights != 0])
    # A value that is zero but for rounding must not stretch the axis over many empty decades.
    smallest = max(sizes.min(), 1e-6 * sizes.max())
    for panel in panels:
        if heights.min() > 0:
            panel.set_yscale("log")
        else:
            panel.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(smallest)))


def skip_first_rise(panel: Any) -> None:
    """Starts a logarithmic vertical axis where the curves stand after a fiftieth of the rounds.

    Against linear rounds, the rise before that is a wall at the left edge, and would take most of the height.
    """
    heights = []
    for line in (line for one in panel.get_shared_y_axes().get_siblings(panel) for line in one.lines):
        rounds, values = np.transpose(line.get_xydata())
        heights += list(values[(rounds >= rounds.max() / 50) & (values > 0) & np.isfinite(values)])
    if heights:
        panel.set_ylim(min(heights) / 1.3, max(heights) * 1.3)


def log_widths(panel: Any, values: np.ndarray) -> None:
    """Makes the horizontal axis logarithmic, with its ticks at the values if they are few and clear of each other."""
    panel.set_xscale("log")
    steps = np.diff(np.log(np.sort(values)))
    if steps.min() > steps.sum() / 12:
        panel.xaxis.set_ticks(values)
        panel.xaxis.set_ticks([], minor=True)
