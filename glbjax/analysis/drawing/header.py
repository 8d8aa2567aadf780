"""The legend and the note that a group of panels shares. They lie above the panels, where they cover no data."""

import math
from typing import Any

from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox, ScaledTranslation, blended_transform_factory

from glbjax.analysis.drawing.lettering import Lettering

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
