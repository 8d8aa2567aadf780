"""A user's table: its columns by name, as numbers or as text, and complaints that say where."""

import functools
import re
import reprlib
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glbjax import validation
from glbjax.applied.tables import numbers
from glbjax.errors import InputError

_SAMPLE = 1000
"""The rows or distinct values that are searched for evidence of the decimal mark."""


def folded(name: Any) -> str:
    """The form in which names are compared, so that letter case, spacing and Unicode form do not matter."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def _text(cell: Any) -> str:
    """A cell as text: empty if it is missing, and without ".0" if it is a whole number."""
    if pd.isna(cell):
        return ""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    return str(cell).strip()


class Column(NamedTuple):
    """Each row's entry is `texts[codes]`, so that the work on text is done once for each distinct value."""

    codes: np.ndarray
    texts: pd.Series


class UserTable:
    """The cells of a user's file or DataFrame. Columns are given by their position, as `find` returns it.

    Attributes:
        name: The file, for messages.
        names: The columns' names.
        dropped: Which rows had an invalid value, if the user asked to drop those.
    """

    def __init__(self, name: str, frame: pd.DataFrame, decimal: str | None, usual: str | None, drop: bool) -> None:
        """`usual` is the decimal mark to presume where neither `decimal` nor the values tell."""
        self.name = name
        self._decimal = decimal
        self._usual = usual
        self._drop = drop
        self.names = [" ".join(_text(label).split()) for label in frame.columns]
        blank = np.arange(len(frame))
        for position in range(frame.shape[1]):
            blank = blank[self._is_blank(frame.iloc[blank, position])]
        self._frame = frame.iloc[np.delete(np.arange(len(frame)), blank)] if len(blank) else frame
        if self._frame.empty:
            raise InputError(f"{name} has no rows of data")
        self.dropped = np.zeros(len(self), bool)
        self._columns: dict[int, Column] = {}

    @staticmethod
    def _is_blank(cells: pd.Series) -> np.ndarray:
        codes, distinct = pd.factorize(cells)
        if pd.api.types.is_numeric_dtype(cells):
            return codes < 0
        blank = [not _text(cell) for cell in distinct]
        return np.array([*blank, True])[codes]  # a missing cell has the code -1

    def __len__(self) -> int:
        return len(self._frame)

    @property
    def rows(self) -> pd.Index:
        """Each row's number in the file, or its label in the DataFrame."""
        return self._frame.index

    def has(self, name: Any) -> bool:
        return folded(name) in map(folded, self.names)

    def find(self, name: Any) -> int:
        """The position of the column with exactly this name, or else with a name that folds to the same."""
        for key in (str, folded):
            found = [position for position, own in enumerate(self.names) if own and key(own) == key(name)]
            if len(found) > 1:
                raise InputError(f"{self.name} has {len(found)} columns named {name!r}; rename all but one")
            if found:
                return found[0]
        listed = [repr(own)[1:-1] for own in self.names if own]
        raise InputError(f"{self.name} has no column {name!r}. {validation.suggestion(name, listed)}")

    def named(self) -> list[int]:
        """The columns that have a name. An index that was saved with the table has none."""
        return [i for i, name in enumerate(self.names) if name and not re.fullmatch(r"Unnamed: \d+", name)]

    def column(self, position: int) -> Column:
        """The column as text."""
        if position not in self._columns:
            codes, distinct = pd.factorize(self._frame.iloc[:, position], use_na_sentinel=False)
            merged, texts = pd.factorize(pd.Series([_text(cell) for cell in distinct], dtype=object))
            self._columns[position] = Column(merged[codes], pd.Series(texts, dtype=object))
        return self._columns[position]

    def place(self, row: int, position: int) -> str:
        """Where a cell is, for a message."""
        return f"{self.name}, row {self.rows[row]}, column {self.names[position]!r}"

    def shown(self, row: int, position: int) -> str:
        """A cell's text, quoted and shortened for a message."""
        return reprlib.repr(_text(self._frame.iloc[row, position]))

    def reject(self, bad: np.ndarray, position: int, reason: str) -> None:
        """Refuses the first of the rows, or marks them all as dropped."""
        bad = bad & ~self.dropped
        if self._drop or not bad.any():
            self.dropped |= bad
            return
        row = int(bad.argmax())
        message = self.place(row, position)
        if _text(self._frame.iloc[row, position]):
            message += f": {self.shown(row, position)} {reason}"
        else:
            message += " is blank"
        if bad.sum() > 1:
            message += f" (and {bad.sum() - 1:,} more such rows)"
        raise InputError(f"{message}. Correct that, or pass --drop-invalid (drop_invalid=True) to leave such rows out")

    def labels(self, position: int) -> Column:
        """The column as text, none of it blank."""
        column = self.column(position)
        self.reject((column.texts == "").to_numpy()[column.codes], position, "")
        return column

    def is_numeric(self, position: int) -> bool:
        """Whether the column was meant to hold numbers: at least half of its entries look like one."""
        cells = self._frame.iloc[:, position]
        if pd.api.types.is_numeric_dtype(cells):
            return True
        if isinstance(cells.dtype, pd.CategoricalDtype):
            return False
        codes, texts = self.column(position)
        numberlike = numbers.look_numeric(texts)[codes].sum()
        filled = (texts != "").to_numpy()[codes].sum()
        return bool(2 * numberlike >= filled)

    def numbers(self, position: int, advice: str = "") -> np.ndarray:
        """The column as finite numbers, but for the rows that are dropped."""
        cells = self._frame.iloc[:, position]
        if pd.api.types.is_any_real_numeric_dtype(cells) or pd.api.types.is_bool_dtype(cells):
            values = cells.to_numpy(float, na_value=np.nan)
        else:
            values = self._parsed(position)[self.column(position).codes]
        self.reject(~(np.abs(values) < 1e30), position, f"is not a usable number{advice}")
        return np.where(self.dropped, np.nan, values)

    def _parsed(self, position: int) -> np.ndarray:
        """Each distinct text of the column as a number, or NaN."""
        texts = self.column(position).texts
        # The common case, which is far quicker: plain numbers, of which some show the point to be a decimal one.
        plain = np.array(pd.to_numeric(texts, errors="coerce"), float)
        if np.isfinite(plain).all() and (self._decimal or numbers.evident_mark(texts[:_SAMPLE])) == ".":
            return plain
        mark = self._decimal or numbers.evident_mark(texts) or self._presumed_mark(position)
        values = numbers.parse(texts, mark)
        return np.where(np.isnan(values), numbers.truths(texts), values)

    def _presumed_mark(self, position: int) -> str:
        """The decimal mark for a column whose own values do not show it. One that stays in doubt is refused."""
        codes, texts = self.column(position)
        with_point = numbers.parse(texts, ".")
        with_comma = numbers.parse(texts, ",")
        unclear = np.isfinite(with_point + with_comma) & (with_point != with_comma)
        if not unclear.any():
            return "."
        if self._shared_mark is not None:
            return self._shared_mark
        if self._usual is not None and not texts[unclear].str.contains(",").any():
            return self._usual
        row = int(unclear[codes].argmax())
        raise InputError(
            f"{self.place(row, position)}: {self.shown(row, position)} is {with_point[codes[row]]:g} or "
            f'{with_comma[codes[row]]:g}, depending on the decimal mark. Give that with --decimal (decimal=",")'
        )

    @functools.cached_property
    def _shared_mark(self) -> str | None:
        """The decimal mark that the other columns agree on."""
        columns = (self._frame.iloc[:_SAMPLE, position].map(_text) for position in range(len(self.names)))
        marks = {numbers.evident_mark(texts.astype(object)) for texts in columns} - {None}
        return marks.pop() if len(marks) == 1 else None

    def mentions(self, row: int, word: str) -> bool:
        """Whether any cell of the row holds the word, which must be in lower case."""
        return any(word in folded(cell) for cell in self._frame.iloc[row])
