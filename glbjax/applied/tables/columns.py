"""The columns that a user names: the rewards, the items' features, and those that describe a row."""

from typing import Any

import numpy as np
import pandas as pd

from glbjax.applied.options import Names, TableOptions, as_names
from glbjax.applied.tables import encoding, totals
from glbjax.applied.tables.encoding import Encoding, listed
from glbjax.applied.tables.table import UserTable, checked_time, folded, variable
from glbjax.envs.contextual import DIM_LIMIT
from glbjax.errors import InputError
from glbjax.families import Bernoulli, Gaussian, Poisson
from glbjax.families.base import Family

ITEM_LIMIT = 2000


def checked_rewards(table: UserTable, family: Family, reward: int, trials: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's reward and trials, from the columns at these positions. Impossible rows are rejected."""
    has_clicks = isinstance(family, Bernoulli)
    has_amounts = isinstance(family, Gaussian)
    has_whole_trials = not isinstance(family, Poisson)  # whose exposure may be any number
    rewards = table.numbers(reward, are_whole=not has_amounts)
    counts = np.ones(len(table)) if trials is None else table.numbers(trials, are_whole=has_whole_trials)
    summed = np.nan_to_num(np.column_stack([rewards] if trials is None else [rewards, counts]))
    are_totals = totals.find(table, summed)
    table.reject(are_totals, reward, "is the total of the rows above or below (a real item must be moved or renamed)")
    if trials is not None:
        table.reject(counts < 0, trials, "is negative")
        table.reject(has_whole_trials & (counts % 1 != 0), trials, "is not a whole number of trials")
        table.reject((counts == 0) & (rewards != 0), reward, f"cannot come from 0 {table.names[trials]!r}")
    if has_clicks and trials is None:
        table.reject((rewards != 0) & (rewards != 1), reward, "is neither 0 nor 1; counts of clicks need --trials")
    elif not has_amounts:
        table.reject((rewards < 0) | (rewards % 1 != 0), reward, "is not a count")
    if has_clicks and trials is not None:
        table.reject(rewards > counts, reward, f"is more than the row's {table.names[trials]!r}")
    return rewards, counts


def _gives_away(values: np.ndarray, rewards: np.ndarray) -> bool:
    """Whether a column with a value for each row is the reward in other units, or is 0 just when the reward is."""
    if values.dtype == object or min(np.ptp(values), np.ptp(rewards)) == 0 or len(values) < 30:
        return False
    same_zeros = 0 < np.count_nonzero(rewards) < len(rewards) and ((values == 0) == (rewards == 0)).all()
    return bool(same_zeros or abs(np.corrcoef(values, rewards)[0, 1]) > 1 - 1e-9)


class RowColumns:
    """The time, the unit, the propensity and the context of each row, with their values checked.

    Attributes:
        taken: The positions of those columns, of the ignored ones, and of the others that the table's form uses.
    """

    def __init__(self, table: UserTable, options: TableOptions, others: list[int]) -> None:
        self._table = table
        named = (options.time, options.unit, options.propensity)
        time, unit, propensity = (None if name is None else table.find(name) for name in named)
        context = list(dict.fromkeys(map(table.find, as_names(options.context))))
        ignored = set(map(table.find, as_names(options.ignore)))
        # A day may be both the time and the unit, and either may be part of the context.
        alone = [position for position in (*others, propensity, *ignored) if position is not None]
        shared = {position for position in (time, unit, *context) if position is not None}
        self.taken = shared | set(alone)
        if len(self.taken) < len(shared) + len(alone):
            raise InputError("one column is named for two purposes")
        if len(context) >= encoding.COLUMN_LIMIT:
            raise InputError(f"the context has {len(context):,} columns, and the limit is {encoding.COLUMN_LIMIT - 1}")

        self._time = None if time is None else checked_time(table, time)
        self._unit = None
        if unit is not None:
            codes = variable(table, unit).codes
            self._unit = np.where(codes > 0, codes, -1 - np.arange(len(codes)))  # a blank is a unit of its own
        self._propensity = None
        if propensity is not None:
            self._propensity = table.numbers(propensity)
            table.reject((self._propensity <= 0) | (self._propensity > 1), propensity, "is not a probability above 0")
        self._context = Features(table, np.arange(len(table)), options.categorical)
        for position in context:
            self._context.add(position)

    def of(self, rows: np.ndarray, rewards: np.ndarray, n_items: int) -> dict[str, Any]:
        """The fields of `Items` for those rows, which have these rewards."""
        table = self._table
        for position, values in self._context.values.items():
            if _gives_away(values[rows], rewards):
                raise InputError(f"{table.names[position]!r} is computed from the reward, so it cannot be a context")
        unnamed = [position for position in table.named() if position not in self.taken]
        return {
            "period": np.zeros(len(rows), int),
            "propensity": None if self._propensity is None else self._propensity[rows],
            "unit": None if self._unit is None else np.unique(self._unit[rows], return_inverse=True)[1],
            "time": None if self._time is None else self._time.take(rows),
            "context": self._encoded_context(rows, n_items),
            "context_columns": [variable(table, position).take(rows) for position in self._context.values],
            "unnamed": [variable(table, position).take(rows) for position in unnamed],
        }

    def _encoded_context(self, rows: np.ndarray, n_items: int) -> Encoding | None:
        if not self._context.values:
            return None
        frame = self._context.by_row(rows)
        found = encoding.encode(frame, np.ones(len(frame), bool))
        width = found.arms.shape[1]
        if width == 1:
            raise InputError(f"the context, {listed(list(frame))}, is the same in every row")
        if n_items * width > DIM_LIMIT:
            raise InputError(
                f"{n_items:,} items with {width} coefficients each for the context make {n_items * width:,} features, "
                f"and the limit is {DIM_LIMIT:,}; {encoding.FEWER}"
            )
        return found


class Features:
    """The feature columns of one table, in which `codes` says which item each row describes."""

    def __init__(self, table: UserTable, codes: np.ndarray, categorical: Names) -> None:
        self.table = table
        self.codes = codes
        self._categorical = set(map(folded, as_names(categorical)))
        self.values: dict[int, np.ndarray] = {}
        """By the column's position, its value in each row."""

    def add(self, position: int) -> None:
        """Makes the column a feature."""
        if folded(self.table.names[position]) not in self._categorical and self.table.is_numeric(position):
            self.values[position] = self.table.numbers(position)
        else:
            codes, texts = self.table.labels(position)
            self.values[position] = texts.to_numpy()[codes]

    def by_row(self, kept: np.ndarray) -> pd.DataFrame:
        """The columns as they stand in the rows that are kept."""
        return pd.DataFrame({self.table.names[position]: values[kept] for position, values in self.values.items()})

    def frame(self, labels: pd.Series) -> pd.DataFrame:
        """A row for each item that is left."""
        table = self.table
        kept = table.kept()
        first = pd.Series(kept).groupby(self.codes[kept]).transform("first").to_numpy()
        for position, values in self.values.items():
            if values.dtype == object:
                codes, texts = table.column(position)
                values = pd.factorize(texts.map(folded))[0][codes]
            differs = values[kept] != values[first]
            if differs.any():
                row = kept[differs.argmax()]
                other = first[differs.argmax()]
                raise InputError(
                    f"{table.place(row, position)}: {table.shown(row, position)} differs from the same item's "
                    f"{table.shown(other, position)} in row {table.rows[other]}; a feature must describe the item"
                )
        own = kept[first == kept]
        # Looking each name up again refuses one that two columns share.
        columns = {table.names[table.find(table.names[i])]: values[own] for i, values in self.values.items()}
        return pd.DataFrame(columns, pd.Index(labels.to_numpy()[self.codes[own]], name="item"))
