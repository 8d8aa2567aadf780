"""The columns that every form of table has: its rewards, and its context."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glbjax.applied.tables import encoding, totals
from glbjax.applied.tables.encoding import Encoding, listed
from glbjax.applied.tables.features import Features
from glbjax.applied.tables.table import UserTable, folded
from glbjax.envs.contextual import DIM_LIMIT
from glbjax.errors import InputError

ITEM_LIMIT = 2000

Names = str | Sequence[str] | None


class Columns(NamedTuple):
    """The names that the user gave. The fields are keywords of `gb.compare` and `gb.replay`."""

    reward: Names = None
    item: str | None = None
    trials: str | None = None
    propensity: str | None = None
    features: Names = None
    categorical: Names = None
    context: Names = None


def as_names(given: Names) -> list[str]:
    if given is None:
        return []
    if isinstance(given, str):
        return [given]
    return list(given)


def checked_rewards(table: UserTable, family: str, reward: int, trials: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's reward and trials, from the columns at these positions. Impossible rows are rejected."""
    rewards = table.numbers(reward, holds_counts=family != "Gaussian")
    counts = np.ones(len(table)) if trials is None else table.numbers(trials, holds_counts=True)
    summed = np.nan_to_num(np.column_stack([rewards] if trials is None else [rewards, counts]))
    are_totals = totals.find(table, summed)
    table.reject(are_totals, reward, "is the total of the rows above or below (a real item must be moved or renamed)")
    if trials is not None:
        table.reject(counts < 0, trials, "is negative")
        if family != "Poisson":  # whose exposure need not be whole
            table.reject(counts % 1 != 0, trials, "is not a whole number of trials")
        table.reject((counts == 0) & (rewards != 0), reward, f"cannot come from 0 {table.names[trials]!r}")
    if family == "Bernoulli" and trials is None:
        table.reject((rewards != 0) & (rewards != 1), reward, "is neither 0 nor 1; counts of clicks need --trials")
    elif family != "Gaussian":
        table.reject((rewards < 0) | (rewards % 1 != 0), reward, "is not a count")
    if family == "Bernoulli" and trials is not None:
        table.reject(rewards > counts, reward, f"is more than the row's {table.names[trials]!r}")
    return rewards, counts


def check_left(table: UserTable) -> None:
    if table.dropped.all():
        raise InputError(f"every row of {table.name} has an invalid value")


def context_columns(table: UserTable, columns: Columns, taken: list[int | None]) -> Features:
    """The columns that describe the user or the moment, with their values checked."""
    found = Features(table, np.arange(len(table)), set(map(folded, as_names(columns.categorical))))
    positions = list(dict.fromkeys(map(table.find, as_names(columns.context))))
    features = [table.find(name) for name in as_names(columns.features) if table.has(name)]
    if set(positions) & {*taken, *features}:
        raise InputError("a column of the context is also named for another purpose")
    if len(positions) >= encoding.COLUMN_LIMIT:
        raise InputError(f"the context has {len(positions):,} columns, and the limit is {encoding.COLUMN_LIMIT - 1}")
    for position in positions:
        found.add(position)
    return found


def encoded_context(context: Features, kept: np.ndarray, n_items: int) -> Encoding | None:
    if not context.values:
        return None
    rows = context.by_row(kept)
    found = encoding.encode(rows, np.ones(len(rows), bool))
    width = found.arms.shape[1]
    if width == 1:
        raise InputError(f"the context, {listed(list(rows))}, is the same in every row")
    if n_items * width > DIM_LIMIT:
        raise InputError(
            f"{n_items:,} items with {width} coefficients each for the context make {n_items * width:,} features, and "
            f"the limit is {DIM_LIMIT:,}; name fewer context columns, or merge rare categories or items"
        )
    return found
