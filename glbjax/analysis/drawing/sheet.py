"""The figure and the panels of one plot, with the keywords that every plot takes, and whether its text fits."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text

from glbjax import validation
from glbjax.analysis.drawing import ticks
from glbjax.analysis.drawing.group import Group, Words
from glbjax.analysis.drawing.lettering import Lettering, is_default
from glbjax.analysis.drawing.styles import Chosen, Styles
from glbjax.errors import InputError, warn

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


def _texts(panel: Any) -> Iterator[Text]:
    """All the text that a panel draws, with that of its colour bar but not that of its legend."""
    yield from (child for child in panel.get_children() if isinstance(child, Text))
    for axis in (panel.xaxis, panel.yaxis):
        yield from (axis.label, axis.get_offset_text(), *ticks.labels(axis))
    for child in panel.child_axes:
        yield from _texts(child)


def lack_of_room(panels: list[Any]) -> str | None:
    """The first sign that the laid-out panels of one figure lack room; None if there is none."""
    figure = panels[0].get_figure(root=True)
    for panel in panels:
        panel.get_tightbbox()  # moves the title and the labels to their places
    least = min(min(panel.bbox.size) for panel in panels) / figure.dpi
    if least < 0.98 * LEAST_PANEL:
        return "the text would leave too little room for the data"
    every = [*figure.texts, *itertools.chain.from_iterable(map(_texts, panels))]
    boxes = [
        (repr(text.get_text()), text.get_window_extent()) for text in every if text.get_visible() and text.get_text()
    ]
    boxes += [("the legend", panel.get_legend().get_window_extent()) for panel in panels if panel.get_legend()]
    page = figure.bbox.padded(0.5)
    for text, box in boxes:
        if not (page.contains(*box.min) and page.contains(*box.max)):
            return f"{text} would run off the figure"
    for (first, first_box), (second, second_box) in itertools.combinations(boxes, 2):
        if first_box.fully_overlaps(second_box):
            return f"{first} would overlap {second}"
    return None


Titles = bool | Sequence[str] | Mapping[str, str]
_SMALL_PANEL = (3.3, 2.0)
"""The user's axes count as small if they have fewer inches than this, either way."""


class DoesNotFit(InputError):
    """A figure cannot be drawn legibly at the width that was asked for."""


class Sheet:
    """A plot calls `open`, draws in the panels, and returns what `finish` gives. Its docstring is filled in from this.

    Args:
        runs: The Dataset of `gb.simulate`, or a selection from it.
        ax: The axes to draw in, one for each panel; by default those of a new figure.
        width: The width of a new figure in inches, at which it is to be printed. A figure that cannot be legible at
            that width is refused. By default the figure grows with its panels.
        columns: The panels in each row of a new figure.
        legend: Whether to add the legend, which all the panels share.
        titles: False for none, a list with one for each panel, or a mapping from some environments' labels. By
            default they give what differs between the panels.
        note: Whether to add a line that says what is drawn.
        styles: By a policy's label, or by the name of a sweep, matplotlib's keywords for its line. A "label" among
            them may hold mathematics, as in `{"mine": {"color": "black", "label": "$a = 1/2$"}}`.

    Returns:
        The axes, or an array of them if there are several panels.
    """

    def __init__(
        self,
        *,
        ax: Any = None,
        width: float | None = None,
        columns: int | None = None,
        legend: bool = True,
        titles: Titles = True,
        note: bool = True,
        styles: Chosen = None,
    ) -> None:
        self._ax = ax
        self._width = None if width is None else validation.real("width (in inches)", width, minimum=1, maximum=100)
        self._columns = None if columns is None else validation.integer("columns", columns, minimum=1)
        self.has_legend = validation.flag("legend", legend)
        self._has_note = validation.flag("note", note)
        self._titles = titles
        self._styles = styles
        self._is_new = ax is None or isinstance(ax, Figure)
        if not self._is_new and (width is not None or columns is not None):
            raise InputError("width and columns shape a new figure, and your axes have their own; leave out one or ax")

    def open(self, titles: Sequence[tuple[str, str]], what: str = "environment", named_rows: int = 0) -> list[Any]:
        """The panels. `titles` has, for each, the label of `what` it shows and its usual title."""
        self._texts = self._chosen_titles(titles, what)
        if self._is_new:
            self.panels = add_panels(self._ax, len(titles), self._width, self._columns, named_rows)
            self.lettering = Lettering(small=self._width is not None)
            return list(self.panels)
        self.panels = list(np.array(self._ax, dtype=object).ravel())
        if len(self.panels) != len(titles):
            raise InputError(
                f"{len(titles)} {what}(s) need as many axes, got {len(self.panels)}; select with runs.sel(...)"
            )
        inches = self.panels[0].bbox.size / self.panels[0].figure.dpi
        self.lettering = Lettering(small=bool((inches < _SMALL_PANEL).any()))
        return list(self.panels)

    def _chosen_titles(self, usual: Sequence[tuple[str, str]], what: str) -> list[str]:
        given = self._titles
        if isinstance(given, bool | np.bool_):
            return [title if given else "" for _, title in usual]
        if isinstance(given, Mapping):
            known = dict.fromkeys(name for pair in usual for name in pair if name)
            for key in given:
                validation.choice(f"{what} in titles", key, known)
            return [str(given.get(label, given.get(title, title)) or "") for label, title in usual]
        if isinstance(given, str) or np.ndim(given) != 1 or len(given) != len(usual):
            raise InputError(
                f"titles must be False, a mapping from labels, or a list of {len(usual)}, one for each panel; "
                f"got {given!r}"
            )
        return [str(title or "") for title in given]

    def styles(self, labels: Sequence[str]) -> Styles:
        """The styles of the lines that the plot may draw."""
        return Styles(labels, self._styles)

    def stroke(self, factor: float = 1.0) -> dict[str, float]:
        """The width of a line and the size of its markers."""
        line, marker = (1.1, 3.2) if self.lettering.small else (1.8, 5.0)
        if not is_default("lines.linewidth"):
            line = matplotlib.rcParams["lines.linewidth"]
        return {"linewidth": factor * line, "markersize": factor * marker, "markeredgewidth": 0.6}

    def finish(self, words: Words, grid: bool = True, scale: Callable[[list[Any]], None] | None = None) -> Any:
        """Adds the text, and returns the one panel or the array of them.

        `scale` chooses the kind of axes for all the panels that share a legend, which may include earlier ones.
        """
        if not self.has_legend:
            words = words._replace(entries=())
        if not self._has_note:
            words = words._replace(note="")
        for panel in self.panels:
            panel.spines[["top", "right"]].set_visible(False)
            if grid and is_default("axes.grid"):
                panel.grid(alpha=0.25, linewidth=0.5)
        for figure in dict.fromkeys(panel.figure for panel in self.panels):
            places = [place for place, panel in enumerate(self.panels) if panel.figure is figure]
            group = Group([self.panels[place] for place in places], words, self.lettering)
            if scale is not None:
                scale(group.panels)
            for panel in group.panels:
                ticks.dress(panel.xaxis, self.lettering)
                ticks.dress(panel.yaxis, self.lettering)
            self._arrange(group, [self._texts[place] for place in places])
        if len(self.panels) == 1:
            return self.panels[0]
        return np.array(self.panels, dtype=object)

    def _arrange(self, group: Group, titles: list[str]) -> None:
        """Each kind of text is fitted to the room that the last layout gave."""
        self.lettering.check([*titles, *group.texts()])
        group.name_ticks()
        group.label_axes()
        group.lay_out()
        self._fit_height(group)
        group.label_axes()
        group.write_titles(titles)
        header = group.add_header()
        if self._is_new:
            group.figure.set_figheight(group.figure.get_figheight() + header.inches)
        group.lay_out()
        group.label_axes()
        group.thin_ticks()
        if self._is_new and self._width is None:
            return  # its panels are large, and it is laid out again when it is drawn
        group.lay_out()
        self._fit_height(group)
        group.thin_ticks()
        group.lay_out()
        self._check(group)

    def _fit_height(self, group: Group) -> None:
        if self._width is None:
            return
        least = max(LEAST_PANEL, group.named_rows_inches())
        group.figure.set_figheight(printed_height(group.panels, least))
        group.lay_out()

    def _check(self, group: Group) -> None:
        """Refuses a figure of a given width that does not fit, and warns if the user's own, once full, does not."""
        if self._width is None and not all(panel.has_data() for panel in group.figure.axes):
            return
        fault = lack_of_room(group.panels)
        if self._width is None:
            if fault is not None:
                warn(f"these axes are too small: {fault}. Enlarge them, or select less")
            return
        if group.figure.get_figheight() > PAGE_HEIGHT + 0.01:
            fault = f"it would be over {PAGE_HEIGHT:g} inches high"
        if fault is None:
            return
        if self._ax is None:
            from matplotlib import pyplot  # `add_panels` has chosen its backend

            pyplot.close(group.figure)
        raise DoesNotFit(
            f"this figure does not fit a width of {self._width:g} inches with text of "
            f"{self.lettering.points('x'):g} points: {fault}. Give a larger width or other columns, shorten the "
            "labels, or select fewer environments or policies with runs.sel(...)"
        )
