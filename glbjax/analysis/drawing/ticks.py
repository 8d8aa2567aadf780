"""The scales of a plot's axes, and their ticks. Each function on panels treats them alike, so they can be compared."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.text import Text

from glbjax.analysis import markup, notation
from glbjax.analysis.drawing.lettering import Lettering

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


_RAISED = str.maketrans("-0123456789", f"⁻{markup.SUPERSCRIPTS}")
_SIGNS = f"⁻{markup.SUPERSCRIPTS}{notation.MINUS}"


def _number(value: float) -> str:
    """A tick of a logarithmic axis. matplotlib would set its exponent as a formula, in type too small for print."""
    if value == 0 or 1e-2 <= abs(value) < 1e4:
        return notation.signed(f"{value:.4g}")
    exponent = math.floor(math.log10(abs(value)) + 1e-9)
    factor = f"{abs(value) / 10.0**exponent:.3g}"
    text = f"10{str(exponent).translate(_RAISED)}"
    if factor != "1":
        text = f"{factor}\N{MULTIPLICATION SIGN}{text}"
    if value < 0:
        text = notation.MINUS + text
    return text


class _Numbers(ticker.Formatter):
    def __init__(self, lettering: Lettering) -> None:
        self._lettering = lettering

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self._lettering.plain(_number(x))


class _Thinned(ticker.Locator):
    """Every `step`th of the ticks that another locator has in view."""

    def __init__(self, full: ticker.Locator, step: int) -> None:
        self.full = full
        self.step = step

    def __call__(self) -> Sequence[float]:
        return _in_view(self.axis, self.full())[:: self.step]

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        return self.full.nonsingular(v0, v1)


def _in_view(axis: Any, places: Sequence[float]) -> list[float]:
    low, high = sorted(axis.get_view_interval())
    slack = 1e-9 * max(abs(low), abs(high))
    if axis.get_scale() == "log":
        return [place for place in places if low * (1 - 1e-9) <= place <= high + slack]
    return [place for place in places if low - slack <= place <= high + slack]


def dress(axis: Any, lettering: Lettering) -> None:
    """Sizes an axis's tick labels, and makes those of a logarithmic one plain."""
    size = lettering.points(axis.axis_name)
    axis.set_tick_params(labelsize=size)
    axis.get_offset_text().set_fontsize(size)
    if lettering.small:
        axis.set_tick_params(length=2.5, pad=2)
        axis.set_tick_params(which="minor", length=1.2)
        axis.labelpad = 2
    if axis.get_scale() == "linear":
        return
    axis.set_major_formatter(_Numbers(lettering))
    axis.set_minor_formatter(ticker.NullFormatter())
    axis.set_tick_params(labelfontfamily=lettering.families(_SIGNS))
    if isinstance(axis.get_major_locator(), ticker.LogLocator):
        low, high = sorted(axis.get_view_interval())
        if high < 6 * low:
            axis.set_major_locator(ticker.MaxNLocator(4))
        elif high < 60 * low:
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))


def name(axis: Any, names: Sequence[str], lettering: Lettering, step: int = 1) -> None:
    """Puts the names at 0, 1, 2 and so on, or only every `step`th."""
    shown = names[::step]
    axis.set_ticks(range(0, len(names), step), [lettering.plain(text) for text in shown])
    for tick, text in zip(axis.get_major_ticks(), shown, strict=True):
        tick.label1.set(**lettering.properties(text, axis.axis_name))


def labels(axis: Any) -> list[Text]:
    """The tick labels that are drawn."""
    axis.get_majorticklabels()  # brings the ticks up to date
    places = _in_view(axis, axis.get_majorticklocs())
    ticks = [tick for tick in axis.get_major_ticks() if tick.get_loc() in places]
    every = [label for tick in ticks for label in (tick.label1, tick.label2)]
    return [label for label in every if label.get_visible() and label.get_text()]


def are_crowded(axis: Any) -> bool:
    points = 1.5 if axis.axis_name == "x" else 0.2
    margin = points * axis.get_figure(root=True).dpi / 72
    boxes = [label.get_window_extent().padded(margin) for label in labels(axis)]
    return any(first.overlaps(second) for first, second in itertools.pairwise(boxes))


def thin(axis: Any) -> None:
    """Leaves out as many ticks as it takes for the labels of the rest to be clear of each other."""
    full = axis.get_major_locator()
    if isinstance(full, _Thinned):
        full = full.full
        axis.set_major_locator(full)
    for step in range(2, 1 + np.size(full())):
        if not are_crowded(axis):
            return
        axis.set_major_locator(_Thinned(full, step))
