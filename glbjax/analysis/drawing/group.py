"""Lays out the panels that share a legend and axis labels, in a new figure or in the user's."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.layout_engine import ConstrainedLayoutEngine, TightLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox, ScaledTranslation, blended_transform_factory

from glbjax.analysis.drawing import ticks
from glbjax.analysis.drawing.lettering import Lettering, wrapped

ENTRY_LIMIT = 35
"""With more curves than this, a reader could not match them to a legend, so it only counts them."""
_GAP = 3 / 72
"""The inches between the parts."""
_NOTE_SHARE = 0.92
"""How much of the width a note may fill. Small text comes out some percent wider at another resolution."""


def top_row(panels: list[Any]) -> list[Any]:
    """The highest panels, from left to right."""
    top = max(panel.bbox.y1 for panel in panels)
    highest = [panel for panel in panels if panel.bbox.y1 > top - panel.bbox.height / 2]
    return sorted(highest, key=lambda panel: panel.bbox.x0)


class Header(Artist):
    """It draws nothing itself, but makes any layout keep room for its parts.

    The parts belong to the first panel and are left out of the layout, which would else fit their width to that panel.

    Attributes:
        panels: The group.
        meaning: Panels that are drawn later join the group if theirs is the same.
        inches: How far it reaches above the first panel.
    """

    def __init__(self, panels: list[Any], meaning: Any, lettering: Lettering) -> None:
        super().__init__()
        self.panels = panels
        self.meaning = meaning
        self._lettering = lettering
        self._parts: list[Artist] = []
        self._first = top_row(panels)[0]
        self._root = self._first.get_figure(root=True)
        self._span = Bbox.union([panel.get_tightbbox(for_layout_only=True) for panel in panels])
        self.inches = (self._span.y1 - self._first.bbox.y1) / self._root.dpi
        self.set_clip_on(False)
        self._first.add_artist(self)

    def get_window_extent(self, renderer: Any = None) -> Bbox:
        box = self._first.bbox
        return Bbox([[box.x0, box.y0], [box.x1, box.y1 + self.inches * self._root.dpi]])

    def clear(self) -> None:
        """Takes it off the figure, with those of its parts that are still there."""
        for part in [*self._parts, self]:
            if part in self._first.get_children():
                part.remove()

    def _next_place(self) -> tuple[tuple[float, float], Any]:
        """The middle of the lower edge of the next part, and its transform."""
        middle = (self._span.x0 + self._span.x1) / 2 / self._root.bbox.width
        top_of_panel = blended_transform_factory(self._root.transFigure, self._first.transAxes)
        return (middle, 1), top_of_panel + ScaledTranslation(0, self.inches + _GAP, self._root.dpi_scale_trans)

    def _keep(self, part: Artist) -> None:
        part.set_in_layout(False)
        self._parts.append(part)
        self.inches += _GAP + part.get_window_extent().height / self._root.dpi

    def add_note(self, text: str) -> None:
        place, transform = self._next_place()
        note = self._first.text(*place, "", transform=transform, ha="center", va="bottom", alpha=0.7)
        self._lettering.write(note, text, "legend", _NOTE_SHARE * self._span.width)
        self._keep(note)

    def add_legend(self, entries: list[tuple[Any, str]]) -> None:
        """Adds a legend of these handles and labels, in as few rows as the panels' width allows."""
        if len(entries) > ENTRY_LIMIT:
            entries = [(Line2D([], [], linestyle="none"), f"{len(entries):,} curves; select fewer for a legend")]
        counts = {math.ceil(len(entries) / rows) for rows in range(1, len(entries) + 1)}
        for columns in sorted(counts, reverse=True):
            legend = self._legend(entries, columns)
            if legend.get_window_extent().width <= self._span.width:
                break
        self._keep(legend)

    def _legend(self, entries: list[tuple[Any, str]], columns: int) -> Any:
        place, transform = self._next_place()
        size = self._lettering.points("legend")
        legend = self._first.legend(
            [handle for handle, _ in entries],
            [""] * len(entries),
            ncols=columns,
            loc="lower center",
            bbox_to_anchor=place,
            bbox_transform=transform,
            fontsize=size,
            frameon=False,
            borderpad=0,
            borderaxespad=0,
            handlelength=2.8,
            handletextpad=0.5,
            columnspacing=1.2,
            labelspacing=0.3,
        )
        handle_pixels = 3.5 * size * self._root.dpi / 72
        for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
            self._lettering.write(text, label, "legend", self._span.width - handle_pixels)
        return legend


def headers_of(figure: Any) -> list[Header]:
    return [artist for panel in figure.axes for artist in panel.artists if isinstance(artist, Header)]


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
                warnings.filterwarnings("ignore", ".*(layout not applied|not compatible with tight)")  # `Sheet` checks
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
