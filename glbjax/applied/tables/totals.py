"""Finds rows of totals and subtotals: by their arithmetic, whatever they are called, and failing that by their name."""

import re

import numpy as np

from glbjax.applied.tables.leaks import last_digit
from glbjax.applied.tables.table import UserTable, folded

_GROUPED_ROWS = 20_000
"""A longer table is taken for a log, which has no subtotals."""
_LARGE = 100
"""Smaller whole numbers often add up by chance."""
_NAMING_COLUMNS = 10
_NAME = re.compile(r"sub-?totals?\b.*|(grand )?totals?([:(].*| [-(].*)?|sum|summe|gesamt")


def _named(table: UserTable) -> np.ndarray:
    """Which rows call themselves a total. A column that says so in every row is describing something else."""
    rows = np.arange(len(table))
    if len(table) > _GROUPED_ROWS:
        rows = rows[[0, 1, -2, -1]]
    found = np.zeros(len(table), bool)
    for position in range(min(len(table.names), _NAMING_COLUMNS)):
        cells = table.cells(rows, position)
        names = [cell for cell in cells.unique() if isinstance(cell, str) and _NAME.fullmatch(folded(cell))]
        is_named = cells.isin(names).to_numpy()
        if not is_named.all():
            found[rows[is_named]] = True
    return found


def _closing_rows(values: np.ndarray, shortest: int) -> dict[int, int]:
    """Each row that is the sum of at least `shortest` rows, which are all since the last such row; and their number."""
    found = {}
    running = [0.0] * values.shape[1]
    length = 0
    for row, own in enumerate(values.tolist()):
        pairs = list(zip(own, running, strict=True))
        # Whole numbers must agree exactly. Amounts may differ by the rounding of an export.
        agrees = all(abs(one - total) <= (1e-4 * abs(one) if total % 1 else 0) for one, total in pairs)
        if agrees and length >= shortest and all(running):
            found[row] = length
            running = [0.0] * values.shape[1]
            length = 0
        else:
            running = [one + total for one, total in pairs]
            length += 1
    return found


def _subtotals_below(values: np.ndarray) -> list[int]:
    """The rows that sum the group above them."""
    is_large = np.abs(values).max(axis=1) >= _LARGE
    for shortest in (2, 1):
        closing = _closing_rows(values, shortest)
        covers_table = len(closing) >= 2 and len(values) - 1 in closing and max(closing.values()) >= 2
        if covers_table and is_large[list(closing)].all():
            return list(closing)
    if values.shape[1] == 1:
        return []
    return [row for row, length in _closing_rows(values, 2).items() if length >= 3 and is_large[row]]


def _subtotals(values: np.ndarray) -> list[int]:
    if not 0 < len(values) <= _GROUPED_ROWS or np.abs(values).max() < _LARGE:
        return []
    return _subtotals_below(values) or [len(values) - 1 - row for row in _subtotals_below(values[::-1])]


def _is_total(row: np.ndarray, parts: np.ndarray) -> bool:
    """Whether the row is the sum of the parts, too exactly to be chance."""
    count = np.count_nonzero(parts[:, -1])
    unit = np.array([last_digit(column[:1000]) for column in parts.T])
    allowed = np.where(unit < 1, unit * np.sqrt(count) + 1e-9 * np.abs(row), 0)
    is_telling = len(row) == 2 or count >= 5 or abs(row[0]) >= _LARGE * unit[0]
    return bool(count >= 2 and row.all() and is_telling and (np.abs(row - parts.sum(axis=0)) <= allowed).all())


def _by_arithmetic(values: np.ndarray) -> list[int]:
    is_largest = (values == values[np.abs(values[:, -1]).argmax()]).all(axis=1)
    rest = np.flatnonzero(~is_largest)
    # A grand total stands above or below all the other rows.
    if len(rest) >= 2 and rest[-1] - rest[0] == len(rest) - 1:
        inner = rest[_subtotals(values[rest])]
        if _is_total(values[is_largest][0], values[np.setdiff1d(rest, inner)]):
            return [*np.flatnonzero(is_largest), *inner]
    return _subtotals(values)


def find(table: UserTable, values: np.ndarray) -> np.ndarray:
    """Which rows are totals of others. `values` has each row's reward, and its trials if the table has them."""
    found = _named(table)
    others = np.flatnonzero(~found)
    if len(others):
        found[others[_by_arithmetic(values[others])]] = True
    return found
