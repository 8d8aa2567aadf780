"""Decides the decimal mark of a column. Where two readings remain, it refuses rather than guess."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from glbjax.applied.tables import numbers


class Doubt(Exception):
    """The entry at `place` among the texts leaves the mark in doubt, for that `reason`."""

    def __init__(self, place: int, reason: str) -> None:
        self.place = place
        self.reason = reason


class Hints(NamedTuple):
    """What is known of a column beyond its own entries.

    Attributes:
        usual: The mark that the file's form suggests: a point if commas separate its cells.
        others: Gives the mark that the other columns agree on, or None.
        holds_counts: Whether the column must hold whole numbers.
    """

    usual: str | None
    others: Callable[[], str | None]
    holds_counts: bool


def of_column(texts: pd.Series, hints: Hints) -> str:
    """The mark for a column's distinct texts."""
    readings = {mark: numbers.parse(texts, mark) for mark in numbers.MARKS}
    with_point, with_comma = readings.values()
    unclear = np.isfinite(with_point + with_comma) & (with_point != with_comma)
    evident = numbers.evident_mark(texts)
    if not unclear.any():
        return evident or hints.usual or "."
    first = int(unclear.argmax())
    both = f"is {with_point[first]:g} or {with_comma[first]:g}, depending on the decimal mark"

    def makes_thousands(mark: str) -> bool:
        return not texts[unclear].str.contains(mark, regex=False).all()

    if evident is not None:
        witnesses = np.isfinite(readings[evident]) & np.isnan(with_point + with_comma)
        # An entry with two signs, such as 1.250,5, is no slip. One such as 2,5 may be, and would multiply the rest.
        is_certain = (texts[witnesses].str.count("[.,]") > 1).any()
        outnumbers = hints.usual in (None, evident) and witnesses.sum() > unclear.sum()
        if is_certain or outnumbers or not makes_thousands(evident):
            return evident
        reading = readings[evident][first]
        raise Doubt(int(witnesses.argmax()), f"has a decimal mark under which {texts.iloc[first]!r} is {reading:g}")

    if hints.usual is not None and not makes_thousands(hints.usual):
        return hints.usual
    shared = hints.others()
    if shared is None:
        raise Doubt(first, both)
    if shared == hints.usual:
        return shared
    # Another column may only look like numbers, so it never overrules the file, and never multiplies an amount.
    if hints.usual is None and (hints.holds_counts or not makes_thousands(shared)):
        return shared
    raise Doubt(first, both)
