"""A new figure: its grid of panels, its size, and the fonts in its PDF."""

import math
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from glbjax.errors import InputError

PANEL_LIMIT = 36
PAGE_HEIGHT = 9.0
"""The most inches that a figure of a given width may be high."""
LEAST_PANEL = 0.55
"""The fewest inches that the data may get, either way."""
_NARROWEST_CELL = 1.45
"""The fewest inches for a panel with its ticks, unless the user asks for more columns."""
_LARGE_CELL = (6.4, 4.4)


class PaperFigure(Figure):
    """A figure whose PDF and PostScript embed TrueType fonts. Many journals refuse matplotlib's default, Type 3."""

    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*arguments, **keywords)


def _usual_columns(count: int, width: float | None) -> int:
    if width is None:
        return 2 if count == 4 else min(count, 3)
    most = max(1, int(width / _NARROWEST_CELL))
    fewest_rows = math.ceil(count / most)
    return math.ceil(count / fewest_rows)


def add_panels(figure: Figure | None, count: int, width: float | None, columns: int | None, named_rows: int) -> Any:
    """Sizes an empty figure, or a new one, and returns its `count` panels, each with room for `named_rows` names."""
    if count > PANEL_LIMIT:
        raise InputError(f"a figure holds {PANEL_LIMIT} panels, and this needs {count:,}; select with runs.sel(...)")
    if figure is None:
        from matplotlib import pyplot  # importing it picks a backend, which a report has no need of

        figure = pyplot.figure(FigureClass=PaperFigure)
    columns = min(count, columns or _usual_columns(count, width))
    rows = math.ceil(count / columns)
    height = max(_LARGE_CELL[1], 1.2 + 0.28 * named_rows) * rows
    if width is None:
        figure.set_size_inches(_LARGE_CELL[0] * columns, height)
        figure.set_layout_engine("constrained")
    else:
        figure.set_size_inches(width, height + PAGE_HEIGHT)  # ample, until the text has been measured
        figure.set_layout_engine("constrained", w_pad=2.5 / 72, h_pad=2.5 / 72, wspace=0, hspace=0)
    return [figure.add_subplot(rows, columns, 1 + place) for place in range(count)]


def printed_height(panels: list[Any], least_panel: float) -> float:
    """The height that gives laid-out panels a pleasant shape, within a page if each can keep `least_panel` inches."""
    figure = panels[0].figure
    rows = panels[0].get_gridspec().nrows
    width, height = panels[0].bbox.size / figure.dpi
    around = figure.get_figheight() - rows * height
    pleasant = min(max(0.75 * width, min(width, 1.25)), 2.3)
    within_page = (PAGE_HEIGHT - around) / rows
    return float(around + rows * max(min(pleasant, within_page), least_panel))
