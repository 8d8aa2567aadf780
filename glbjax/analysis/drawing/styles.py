"""The look of each policy, which follows from its place in the study and so survives a selection."""

from typing import Any

import xarray as xr

from glbjax.analysis import notation

# Okabe and Ito's palette, less its yellow, which vanishes on white.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "osD^vPX<>p*h"
_FILLS = ("full", "none", "left")


def numbers(runs: xr.Dataset) -> dict[str, int]:
    """By label, the number of each policy's style."""
    return {label: number for number, label in enumerate(notation.study_labels(runs, "policy"))}


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def marked(number: int) -> dict[str, Any]:
    """A line with a marker at each point. The markers alone tell 36 styles apart."""
    return {
        "color": colour(number),
        "linestyle": _DASHES[number % len(_DASHES)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "fillstyle": _FILLS[number // len(_MARKERS) % len(_FILLS)],
    }


def curve(number: int) -> dict[str, Any]:
    """A line of many points. Once the dashes have run out, a few markers tell it from the others in greyscale."""
    if number < len(_DASHES):
        return marked(number) | {"marker": "none"}
    first_marker = 0.05 + 0.03 * (number % 7)
    return marked(number) | {"markevery": (first_marker, 0.25)}
