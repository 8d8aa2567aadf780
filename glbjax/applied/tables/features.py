"""The columns of a table that describe its items."""

import numpy as np
import pandas as pd

from glbjax.applied.options import Names, as_names
from glbjax.applied.tables.table import UserTable, folded
from glbjax.errors import InputError


def _first_rows(codes: np.ndarray) -> np.ndarray:
    """For each row, the first that has the same code."""
    first = np.zeros(codes.max() + 1, int)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first[codes]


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
            column = self.table.labels(position)
            self.values[position] = column.texts.to_numpy()[column.codes]

    def by_row(self, kept: np.ndarray) -> pd.DataFrame:
        """The columns as they stand in the rows that are kept."""
        return pd.DataFrame({self.table.names[position]: values[kept] for position, values in self.values.items()})

    def frame(self, labels: pd.Series) -> pd.DataFrame:
        """A row for each item that is left."""
        table = self.table
        kept = table.kept()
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
