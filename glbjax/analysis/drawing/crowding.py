"""Finds out whether a figure's text fits."""

import itertools
from collections.abc import Iterator
from typing import Any

from matplotlib.text import Text

from glbjax.analysis.drawing import canvas, ticks


def _texts(panel: Any) -> Iterator[Text]:
    """All the text that a panel draws, with that of its colour bar but not that of its legend."""
    yield from (child for child in panel.get_children() if isinstance(child, Text))
    for axis in (panel.xaxis, panel.yaxis):
        yield from (axis.label, axis.get_offset_text(), *ticks.labels(axis))
    for child in panel.child_axes:
        yield from _texts(child)


def fault(panels: list[Any]) -> str | None:
    """The first sign that the laid-out panels of one figure lack room; None if there is none."""
    figure = panels[0].get_figure(root=True)
    for panel in panels:
        panel.get_tightbbox()  # moves the title and the labels to their places
    least = min(min(panel.bbox.size) for panel in panels) / figure.dpi
    if least < 0.98 * canvas.LEAST_PANEL:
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
