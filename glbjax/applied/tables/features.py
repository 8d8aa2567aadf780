"""The columns of a table that describe its items."""

import numpy as np
import pandas as pd

from glbjax.applied.tables import leaks, numbers
from glbjax.applied.tables.encoding import COLUMN_LIMIT, listed
from glbjax.applied.tables.table import UserTable, folded
from glbjax.errors import InputError

SEARCH_LIMIT = 1000
"""The most columns that are searched for features."""
_COMPUTED = "computed from the reward"


def _first_rows(codes: np.ndarray) -> np.ndarray:
    """For each row, the first that has the same code."""
    first = np.zeros(codes.max() + 1, int)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first[codes]


class Features:
    """The feature columns of one table, in which `codes` says which item each row describes."""

    def __init__(self, table: UserTable, codes: np.ndarray, categorical: set[str]) -> None:
        self.table = table
        self.codes = codes
        self.categorical = categorical
        self.values: dict[int, np.ndarray] = {}
        """By the column's position, its value in each row."""

    def _is_numeric(self, position: int) -> bool:
        return folded(self.table.names[position]) not in self.categorical and self.table.is_numeric(position)

    def add(self, position: int) -> None:
        """Makes the column a feature."""
        if self._is_numeric(position):
            self.values[position] = self.table.numbers(position)
        else:
            column = self.table.labels(position)
            self.values[position] = column.texts.to_numpy()[column.codes]

    def add_others(self, taken: set[int | None], outcomes: leaks.Outcomes) -> list[str]:
        """Adds each column that can be a feature, and says which cannot. `outcomes` are by the items' codes."""
        others = [position for position in self.table.named() if position not in taken]
        too_many = f"{self.table.name} has {len(others):,} other columns, and the limit is {COLUMN_LIMIT} features"
        if len(others) > SEARCH_LIMIT:
            raise InputError(f"{too_many}; name some with --features")
        kept = ~self.table.dropped
        reasons = {position: self._why_no_feature(position, kept) for position in others}
        usable = [position for position in others if reasons[position] is None]
        if sum(map(self._is_numeric, usable)) > 2 * COLUMN_LIMIT:
            raise InputError(f"{too_many}; name some with --features")
        reasons |= dict.fromkeys(self.computed(usable, outcomes), _COMPUTED)
        unused: dict[str, list[str]] = {}
        for position, reason in reasons.items():
            if reason is None:
                self.add(position)
            else:
                unused.setdefault(reason, []).append(self.table.names[position])
        return [f"Not used, as {reason}: {listed(names)}." for reason, names in unused.items()]

    def computed(self, positions: list[int], outcomes: leaks.Outcomes) -> list[int]:
        """Those of the columns that are computed from the reward."""
        by_item = {}
        kept = ~self.table.dropped
        for position in filter(self.table.is_numeric, positions):
            by_item[position] = np.full(len(outcomes.trials), np.nan)
            by_item[position][self.codes[kept]] = self.table.loose_numbers(position)[kept]
        found = []
        for position, values in by_item.items():
            others = [other for place, other in by_item.items() if place != position]
            if leaks.is_computed(values, outcomes, others):
                found.append(position)
        return found

    def _why_no_feature(self, position: int, kept: np.ndarray) -> str | None:
        """Why the `kept` rows of a column do not describe the items; None if they do."""
        codes, texts = self.table.column(position)
        numeric = self._is_numeric(position)
        # A blank or a stray word is not variation: `add` refuses it.
        if numeric:
            filled = numbers.look_numeric(texts) | (numbers.truths(texts) >= 0)
            as_numbers = pd.to_numeric(texts, errors="coerce")
            meanings = pd.Series(np.where(as_numbers.isna(), texts, as_numbers), texts.index, object)
        else:
            filled = (texts != "").to_numpy()
            meanings = texts.map(folded)
        usable = kept & filled[codes]
        if not usable.any():
            return "empty"
        values = pd.factorize(meanings)[0][codes[usable]]
        items = self.codes[usable]
        if (values != values[_first_rows(items)]).any():
            return "varying within an item"
        if not numeric and len(np.unique(values)) == len(np.unique(items)) > 1:
            return "a name for each item"
        return None

    def by_row(self, kept: np.ndarray) -> pd.DataFrame:
        """The columns as they stand in the rows that are kept."""
        return pd.DataFrame({self.table.names[position]: values[kept] for position, values in self.values.items()})

    def frame(self, labels: pd.Series) -> pd.DataFrame:
        """A row for each item that is left."""
        table = self.table
        kept = np.flatnonzero(~table.dropped)
        first = kept[_first_rows(self.codes[kept])]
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
