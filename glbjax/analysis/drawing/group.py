"""Lays out the panels that share a legend and axis labels, in a new figure or in the user's."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.layout_engine import ConstrainedLayoutEngine, TightLayoutEngine
from matplotlib.transforms import Bbox

from glbjax.analysis.drawing import ticks
from glbjax.analysis.drawing.header import Header, headers_of
from glbjax.analysis.drawing.lettering import Lettering, wrapped


class Words(NamedTuple):
    """The text that the panels of a plot share.

    Attributes:
        x: The label of the horizontal axis, as `y` is of the vertical one.
        note: What the marks and bands stand for.
        entries: The legend, as pairs of a handle and a label.
        rows: The names at 0, 1, 2... of the vertical axis, as `columns` are of the horizontal one.
    """

    x: str
    y: str
    note: str = ""
    entries: Sequence[tuple[Any, str]] = ()
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()

    def meaning(self) -> tuple[Any, ...]:
        """Equal for two plots that one legend and one note can serve."""
        looks = [(label, _look(handle)) for handle, label in self.entries]
        return self.x, self.y, self.note, looks, list(self.rows)


def _look(handle: Any) -> tuple[Any, ...]:
    return tuple(handle.properties().get(name) for name in ("color", "linestyle", "marker"))


def _is_left_of(one: Any, other: Any) -> bool:
    return bool(one.bbox.x1 <= other.bbox.x0 and one.bbox.fully_containsy(other.bbox.intervaly.mean()))


def _is_below(one: Any, other: Any) -> bool:
    return bool(one.bbox.y1 <= other.bbox.y0 and one.bbox.fully_containsx(other.bbox.intervalx.mean()))


class Group:
    """Some new panels of one figure, with the earlier ones that mean the same, as when a loop draws one at a time."""

    def __init__(self, new: list[Any], words: Words, lettering: Lettering) -> None:
        self._new = new
        self._words = words
        self._lettering = lettering
        self.figure = new[0].get_figure(root=True)
        self._engine = self._layout_engine()
        self._fills_figure = set(new) == set(self.figure.axes)
        self.panels = self._with_earlier_panels()

    def _layout_engine(self) -> Any:
        """The figure's own, else a tight layout that leaves no trace; None for panels that were placed by hand."""
        if any(panel.get_subplotspec() is None for panel in self._new):
            return None
        engine = self.figure.get_layout_engine()
        if isinstance(engine, ConstrainedLayoutEngine):
            return engine
        if self.figure.subfigs or any(panel.get_gridspec().locally_modified_subplot_params() for panel in self._new):
            return None
        if isinstance(engine, TightLayoutEngine):
            return engine
        return TightLayoutEngine(pad=0.3 if self._lettering.small else 1.08)

    def _with_earlier_panels(self) -> list[Any]:
        panels = list(self._new)
        for header in headers_of(self.figure):
            earlier = [panel for panel in header.panels if panel not in panels and panel in self.figure.axes]
            if not earlier:
                header.clear()
            elif self._engine and header.meaning == self._words.meaning() and self._are_alone(earlier + panels):
                header.clear()
                panels = earlier + panels
        return panels

    def _are_alone(self, panels: list[Any]) -> bool:
        """Whether no other plot lies among the panels."""
        box = Bbox.union([panel.bbox for panel in panels])
        others = [other for other in self.figure.axes if other not in panels and other.has_data()]
        return not any(box.fully_overlaps(other.bbox) for other in others)

    def texts(self) -> list[str]:
        words = self._words
        return [words.x, words.y, *words.rows, *words.columns, *(label for _, label in words.entries)]

    def lay_out(self) -> None:
        if self._engine is not None:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*(layout not applied|not compatible with tight)")  # `fault` tells
                self._engine.execute(self.figure)

    def name_ticks(self) -> None:
        """Names the rows, beside the leftmost panels only, and the columns."""
        inches = Bbox.union([panel.bbox for panel in self._new]).width / self.figure.dpi
        letter_inches = 0.55 * self._lettering.points("y") / 72
        characters = min(40, max(16, int(0.5 * inches / letter_inches)))
        for panel in self._new:
            if self._words.rows:
                ticks.name(panel.yaxis, [wrapped(name, characters) for name in self._words.rows], self._lettering)
                if any(_is_left_of(other, panel) for other in self.panels):
                    panel.tick_params(labelleft=False)
            if self._words.columns:
                ticks.name(panel.xaxis, [wrapped(name, 20) for name in self._words.columns], self._lettering)

    def write_titles(self, titles: list[str]) -> None:
        for panel, title in zip(self._new, titles, strict=True):
            if title:
                artist = panel.set_title("", pad=3 if self._lettering.small else None)
                self._lettering.write(artist, title, "title", 1.08 * panel.bbox.width)

    def label_axes(self) -> None:
        """Writes each axis label once if the panels fill the figure, and else on the outer panels."""
        span = Bbox.union([panel.bbox for panel in self.panels])
        inner_x = [any(_is_below(other, panel) for other in self.panels) for panel in self.panels]
        inner_y = [any(_is_left_of(other, panel) for other in self.panels) for panel in self.panels]
        # Only a constrained layout keeps a label of the whole figure close to the panels.
        can_share = self._fills_figure and isinstance(self._engine, ConstrainedLayoutEngine)
        if can_share and any(inner_y) and self._is_ours(self.figure.get_supxlabel(), self._words.x):
            self._lettering.write(self.figure.supxlabel(""), self._words.x, "label", span.width)
        else:
            self._label_outer([panel.xaxis for panel in self.panels], inner_x, self._words.x)
        if can_share and any(inner_x) and self._is_ours(self.figure.get_supylabel(), self._words.y):
            self._lettering.write(self.figure.supylabel(""), self._words.y, "label", span.height)
        else:
            self._label_outer([panel.yaxis for panel in self.panels], inner_y, self._words.y)

    @staticmethod
    def _is_ours(present: str, text: str) -> bool:
        """Whether a label is free to write: it is empty, or holds the text, perhaps on several lines."""
        return present.split() in ([], text.split())

    def _label_outer(self, axes: list[Any], inner: list[bool], text: str) -> None:
        for axis, is_inner in zip(axes, inner, strict=True):
            if axis.axes in self._new or axis.get_label_text().split() == text.split():
                length = axis.axes.bbox.width if axis.axis_name == "x" else axis.axes.bbox.height
                self._lettering.write(axis.label, "" if is_inner else text, "label", 1.1 * length)

    def add_header(self) -> Header:
        header = Header(self.panels, self._words.meaning(), self._lettering)
        if self._words.note:
            header.add_note(self._words.note)
        if self._words.entries:
            header.add_legend(list(self._words.entries))
        if self._engine is None:
            self._lower_panels(header.inches)
        return header

    def _lower_panels(self, inches: float) -> None:
        """Squeezes hand-placed panels toward their lower edge, so that the header lies in the room that they had."""
        span = Bbox.union([panel.bbox for panel in self.panels])
        factor = max(0.3, 1 - inches * self.figure.dpi / span.height)
        bottom = min(panel.get_position().y0 for panel in self.panels)
        for panel in self.panels:
            x, y, width, height = panel.get_position().bounds
            panel.set_position((x, bottom + factor * (y - bottom), width, factor * height))

    def thin_ticks(self) -> None:
        """Leaves out numbers that are too close. Names are all needed, so crowded columns are turned upright."""
        for panel in self.panels:
            if not self._words.rows:
                ticks.thin(panel.yaxis)
            if not self._words.columns:
                ticks.thin(panel.xaxis)
            elif ticks.are_crowded(panel.xaxis):
                panel.tick_params("x", labelrotation=90)
            for child in panel.child_axes:
                ticks.thin(child.yaxis)

    def named_rows_inches(self) -> float:
        """The height that a panel needs for the names of its rows."""
        if not self._words.rows:
            return 0.0
        tallest = max(label.get_window_extent().height for label in ticks.labels(self.panels[0].yaxis))
        return float(1.25 * len(self._words.rows) * tallest / self.figure.dpi)
