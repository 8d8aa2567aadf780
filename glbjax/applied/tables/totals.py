"""Finds rows that repeat what others hold: totals and subtotals, by their name or arithmetic, and running totals."""

import itertools
import re

import numpy as np
import pandas as pd
from scipy import stats

from glbjax.applied.tables.data import Items
from glbjax.applied.tables.table import UserTable, folded
from glbjax.errors import InputError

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
        cells = table.cells(position).iloc[rows]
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


def _last_digit(values: np.ndarray) -> float:
    """The unit to which the values seem to be rounded."""
    for decimals in range(13):
        if np.allclose(values.round(decimals), values, rtol=1e-12, atol=0):
            return 10.0**-decimals
    return 0.0


def _is_total(row: np.ndarray, parts: np.ndarray) -> bool:
    """Whether the row is the sum of the parts, too exactly to be chance."""
    count = np.count_nonzero(parts[:, -1])
    unit = np.array([_last_digit(column[:1000]) for column in parts.T])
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


def _are_running(items: Items, rows: pd.DataFrame, keys: list[pd.Series]) -> bool:
    """Whether, among the rows that share the keys, each holds the one before and some more."""
    steps = rows.groupby(keys).diff().dropna()
    growing = "trials" if np.ptp(items.trials) > 0 else "reward"
    if len(steps) < 4 or (steps < 0).any(axis=1).mean() > 0.1 or (steps[growing] > 0).mean() < 0.8:
        return False
    # Real traffic may grow too. But it does not grow by about its first size each time, and its rate keeps varying.
    additions = rows[growing].groupby(keys).diff().fillna(rows[growing])
    is_steady = (additions / additions.groupby(keys).transform("mean")).std() < 0.55
    if growing == "reward":  # a log may also be sorted by its reward
        return bool(is_steady and len(steps) >= 10 and items.time is not None)
    rates = (rows.reward / rows.trials).groupby(keys).diff().dropna()
    variance = max(items.event_rate * (1 - items.has_clicks * items.event_rate), 1e-300)
    surprise = (rates**2 * rows.trials[rates.index] / 2).sum() / variance
    return bool(is_steady or (not items.has_amounts and stats.chi2.cdf(surprise, len(rates)) < 0.01))


def check_not_running(items: Items) -> None:
    """Refuses running totals of each item, or of each item within the values of one more column."""
    if len(items.item) > _GROUPED_ROWS or items.reward.max() <= 1:
        return
    rows = pd.DataFrame({"reward": items.reward, "trials": items.trials})
    others = [[pd.Series(one.codes)] for one in (*items.unnamed, *items.context_columns) if not one.is_number]
    for order, more in itertools.product([rows, rows[::-1]], [[], *others]):
        if _are_running(items, order, [pd.Series(items.item), *more]):
            raise InputError(
                f"{items.reward_name!r} only ever rises from one of an item's rows to the next, so it seems to be a "
                "running total, which would be counted many times. Give each row's own numbers. If they are that "
                "already, sum each item's rows into one"
            )
