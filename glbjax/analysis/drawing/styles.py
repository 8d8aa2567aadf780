"""The look of each policy. It follows from its place in the study, and so survives a selection, unless it is chosen."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib import cbook, colors
from matplotlib.lines import Line2D
from matplotlib.mathtext import MathTextParser

from glbjax import validation
from glbjax.analysis import notation
from glbjax.analysis.drawing.lettering import Formula
from glbjax.errors import InputError

# Okabe and Ito's palette, less its yellow, which vanishes on white.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "osD^vPX<>p*h"
_FILLS = ("full", "none", "left")

Chosen = Mapping[str, Mapping[str, Any]] | None


def marked(number: int) -> dict[str, Any]:
    """A line with a marker at each point. The markers alone tell 36 styles apart."""
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "linestyle": _DASHES[number % len(_DASHES)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "fillstyle": _FILLS[number // len(_MARKERS) % len(_FILLS)],
    }


def curve(number: int) -> dict[str, Any]:
    """A line of many points. Once the dashes have run out, a few markers tell it from the others in greyscale."""
    first_marker = 0.05 + 0.03 * (number % 7)
    look = marked(number) | {"markevery": (first_marker, 0.25)}
    if number < len(_DASHES):
        look["marker"] = "none"
    return look


def _checked(label: str, keywords: Any) -> dict[str, Any]:
    """The keywords of one line, under their full names: "lw" becomes "linewidth"."""
    if not isinstance(keywords, Mapping):
        raise InputError(f'the style of {label!r} must hold keywords, as in {{"color": "black"}}; got {keywords!r}')
    try:
        style = cbook.normalize_kwargs(dict(keywords), Line2D)
        Line2D([], [], **style)
        if "color" in style and not isinstance(style["color"], str):
            style["color"] = colors.to_rgba(style["color"])  # an array could not be compared with another plot's
        if "label" in style:
            if not isinstance(style["label"], str):
                raise TypeError(f"its label must be text, got {style['label']!r}")
            style["label"] = Formula(style["label"])
        if cbook.is_math_text(style.get("label", "")) and not matplotlib.rcParams["text.usetex"]:
            MathTextParser("path").parse(style["label"])
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"the style of {label!r} cannot be drawn: {error}") from None
    return style


class Styles:
    """What the keyword `styles` chooses for the lines with these labels. A sweep's name stands for all its points.

    Attributes:
        numbers: By label, the number of its usual style.
    """

    def __init__(self, labels: Sequence[str], chosen: Chosen) -> None:
        if not isinstance(chosen, Mapping | None):
            raise InputError('styles must map labels to keywords, as in {"mine": {"color": "black"}}')
        self.numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        self._chosen = {}
        for label, keywords in (chosen or {}).items():
            validation.choice("label in styles", label, notation.with_names(labels))
            self._chosen[label] = _checked(label, keywords)

    def keywords(self, label: str) -> dict[str, Any]:
        """The keywords that replace the line's usual ones."""
        name, settings = notation.name_and_settings(label)
        of_sweep = dict(self._chosen.get(name, {}))
        if "label" in of_sweep:
            of_sweep["label"] = of_sweep["label"].followed_by(settings)
        return {"label": label} | of_sweep | self._chosen.get(label, {})

    def name(self, label: str, remark: str = "") -> str:
        """What a legend calls the line, followed by a remark in plain text."""
        chosen = self.keywords(label)["label"]
        if isinstance(chosen, Formula):
            return chosen.followed_by(remark)
        return notation.readable(label) + remark
