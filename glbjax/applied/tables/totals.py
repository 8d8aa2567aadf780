"""Finds rows of totals and subtotals by their arithmetic, whatever they are called."""

from collections.abc import Callable

import numpy as np

_GROUPED_ROWS = 20_000
"""A longer table is taken for a log, which has no subtotals."""
_EDGE = 3
"""A total of rewards alone is believed only among this many first or last rows."""


def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    """Whole numbers must agree exactly. Amounts may differ by the rounding of an export."""
    allowed = np.where((first % 1 == 0) & (second % 1 == 0), 0, 1e-4 * np.abs(first))
    return bool((np.abs(first - second) <= allowed).all())


def _closing_rows(values: np.ndarray) -> dict[int, int]:
    """Each row that is the sum of all those since the last such row, with their number."""
    found = {}
    running = np.zeros(values.shape[1])
    length = 0
    for row, own in enumerate(values):
        # Two equal rows at the start of a group are likelier to be two items than one item and its subtotal.
        if length >= 2 and running.any() and _equal(own, running):
            found[row] = length
            running = np.zeros(values.shape[1])
            length = 0
        else:
            running = running + own
            length += 1
    return found


def _subtotals(values: np.ndarray, is_named: Callable[[int], bool]) -> list[int]:
    """The rows that sum the group above them, or else the group below."""
    if len(values) > _GROUPED_ROWS or np.abs(values).max() <= 1:
        return []
    has_trials = values.shape[1] == 2
    for order in (np.arange(len(values)), np.arange(len(values))[::-1]):
        closing = _closing_rows(values[order])
        # Small counts often add up by chance, so a subtotal needs large ones, or else its name.
        large = [place for place in closing if np.abs(values[order[place]]).max() >= 100]
        found = [order[place] for place in closing if is_named(order[place])]
        if len(large) == len(closing) >= 2 and (has_trials or len(values) - 1 in closing):
            found = [order[place] for place in closing]
        elif has_trials:
            found += [order[place] for place in large if closing[place] >= 3]
        if found:
            return sorted(set(found))
    return []


def find(values: np.ndarray, is_named: Callable[[int], bool]) -> np.ndarray:
    """Which rows are totals of others.

    Args:
        values: For each row its reward, and its trials if the table has them.
        is_named: Whether a row calls itself a total. That only settles a sum which could be chance.
    """
    found = np.zeros(len(values), bool)
    largest = values[np.abs(values[:, -1]).argmax()]
    is_largest = (values == largest).all(axis=1)
    rest = np.flatnonzero(~is_largest)
    if len(rest) >= 2 and is_largest.sum() <= _EDGE:
        inner = rest[_subtotals(values[rest], lambda place: is_named(rest[place]))]
        items = values[np.setdiff1d(rest, inner)]
        rows = np.flatnonzero(is_largest)
        parts = np.count_nonzero(items[:, -1])
        at_edge = np.minimum(rows, len(values) - 1 - rows).max() < _EDGE
        is_clear = values.shape[1] == 2 or (parts >= 3 and at_edge) or any(map(is_named, rows.tolist()))
        if parts >= 2 and is_clear and _equal(largest, items.sum(axis=0)):
            found[rows] = True
            found[inner] = True
            return found
    found[_subtotals(values, is_named)] = True
    return found
