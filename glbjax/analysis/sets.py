"""Confidence sets in two dimensions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.patches import Circle

from glbjax import validation
from glbjax.analysis.drawing import styles
from glbjax.analysis.drawing.group import Words
from glbjax.analysis.drawing.sheet import Sheet
from glbjax.confidence.on_data import LikelihoodRatioSet
from glbjax.errors import InputError
from glbjax.keywords import with_keywords_of

_DIRECTIONS = 360


@with_keywords_of(Sheet)
def confidence_set(
    sets: LikelihoodRatioSet | Mapping[str, LikelihoodRatioSet], *, theta: Any = None, **layout: Any
) -> Any:
    """Draws confidence sets for two features, with their centres, the norm bound and theta*.

    Args:
        sets: A set from `gb.confidence.likelihood_ratio`, or a mapping from labels to them.
        theta: theta*, of shape (2,), to mark with a star.
        ax: The axes to draw in; by default those of a new figure.
        columns: It has no effect, since this plot has one panel.
        titles: A list with the panel's title. By default it has none.
        note: It has no effect, since this plot has no note.
        styles: By a set's label, matplotlib's keywords for its outline.

    Returns:
        The axes.
    """
    sheet = Sheet(**layout)
    named = dict(sets) if isinstance(sets, Mapping) else {"confidence set": sets}
    if not named or not all(isinstance(one, LikelihoodRatioSet) and one.center.shape == (2,) for one in named.values()):
        raise InputError("expected sets from gb.confidence.likelihood_ratio on two features, or a mapping of them")
    if theta is not None:
        theta = validation.array("theta", theta, ("feature",))
        if len(theta) != 2:
            raise InputError(f"theta must have 2 entries, got {len(theta)}")
    chosen = sheet.styles([str(label) for label in named])
    (ax,) = sheet.open([("", "")], "plot")

    angles = np.linspace(0, 2 * np.pi, _DIRECTIONS + 1)
    circle = np.c_[np.cos(angles), np.sin(angles)]
    handles = []
    labels = [chosen.name(str(label)) for label in named]
    for i, (label, one) in enumerate(named.items()):
        # A convex set is traced out by its farthest point in each direction, however thin it is.
        outline = one._farthest(circle)[1].T
        handles += ax.plot(*outline, **styles.curve(i) | sheet.stroke() | chosen.keywords(str(label)))
        ax.fill(*outline, color=handles[-1].get_color(), alpha=0.12, linewidth=0)
        centre = ax.plot(*one.center, "o", color="0.3", markersize=4)
    handles += centre
    labels.append("estimate")
    if theta is not None:
        handles += ax.plot(*theta, "*", color="black", markersize=12)
        labels.append("θ*")

    for bound in sorted({one.norm_bound for one in named.values()}):
        # As a bare artist the circle leaves the view on the sets, which may be far smaller.
        handles.append(ax.add_artist(Circle((0, 0), bound, fill=False, color="0.6", linewidth=0.8)))
        labels.append(f"norm bound {bound:g}")
    ax.set_aspect("equal", adjustable="datalim")
    entries = list(zip(handles, labels, strict=True))
    return sheet.finish(Words("first entry of θ", "second entry of θ", entries=entries), grid=False)
