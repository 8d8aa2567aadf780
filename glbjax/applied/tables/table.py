"""A user's table: its columns by name, as numbers, text or ordered values, and complaints that say where."""

import re
import reprlib
import unicodedata
import warnings
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from glbjax.applied.options import TableOptions
from glbjax.applied.tables import numbers
from glbjax.errors import InputError, suggestion

_SAMPLE = 1000
"""The distinct values that are searched for evidence of the decimal mark."""
_DATE = (
    r"\d{4}-\d\d(?:$|-)|\d{1,4}([-/. ])\w{1,9}\1\d{1,4}(?:$|[ T,])|"
    r"(?:[A-Za-z]+,? )?(?:[A-Za-z]+ \d\d?|\d\d? [A-Za-z]+),? \d{4}"
)
"""How a date begins."""


def folded(name: Any) -> str:
    """The form in which names are compared, so that letter case, spacing and Unicode form do not matter."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def as_text(cell: Any) -> str:
    """A cell as text: empty if it is missing, and without ".0" if it is a whole number."""
    if pd.isna(cell):
        return ""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    return unicodedata.normalize("NFC", str(cell)).strip()


class UserTable:
    """The cells of a user's file or DataFrame. Columns are given by their position, as `find` returns it.

    Attributes:
        name: The file, for messages.
        names: The columns' names.
        rows: Each row's number in the file, or its label in the DataFrame.
        dropped: Which rows had an invalid value, if the user asked to drop those.
    """

    def __init__(
        self, name: str, frame: pd.DataFrame, options: TableOptions, usual: str | None, encoding: str = "utf-8"
    ) -> None:
        """`usual` is the decimal mark that the file's form suggests, and `encoding` its own."""
        self.name = name
        self.encoding = encoding
        self._decimal = options.decimal
        self._usual = usual
        self._drop = options.drop_invalid
        self.names = [" ".join(as_text(label).split()) for label in frame.columns]
        blank = np.arange(len(frame))
        for position in range(frame.shape[1]):
            blank = blank[self._is_blank(frame.iloc[blank, position])]
            if not len(blank):
                break
        self._frame = frame.iloc[np.delete(np.arange(len(frame)), blank)] if len(blank) else frame
        if self._frame.empty:
            raise InputError(f"{name} has no rows of data")
        self.rows = self._frame.index
        self.dropped = np.zeros(len(self), bool)

    @staticmethod
    def _is_blank(cells: pd.Series) -> np.ndarray:
        codes, distinct = pd.factorize(cells)
        if pd.api.types.is_numeric_dtype(cells):
            return codes < 0
        blank = [not as_text(cell) for cell in distinct]
        return np.array([*blank, True])[codes]  # a missing cell has the code -1

    def __len__(self) -> int:
        return len(self._frame)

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
        parts = [part.strip() for part in str(name).split(",")]
        if all(part and part in self.names for part in parts):
            raise InputError(f"{self.name} has no column {name!r}. Give several columns as a list: {parts}")
        listed = [repr(own)[1:-1] for own in self.names if own]
        advice = suggestion(name, listed)
        if numbers.look_numeric(pd.Series(self.names, dtype=object)).any():
            advice += ". If that is a row of data, the file has no header: put the columns' names above it"
        raise InputError(f"{self.name} has no column {name!r}. {advice}")

    def named(self) -> list[int]:
        """The columns that have a name. An index that was saved with the table has none."""
        return [i for i, name in enumerate(self.names) if name and not re.fullmatch(r"Unnamed: \d+", name)]

    def column(self, position: int) -> tuple[np.ndarray, pd.Series]:
        """The column as `texts[codes]`, so that the work on text is done once for each distinct value."""
        codes, distinct = pd.factorize(self.cells(position), use_na_sentinel=False)
        merged, texts = pd.factorize(pd.Series([as_text(cell) for cell in distinct], dtype=object))
        return merged[codes], pd.Series(texts, dtype=object)

    def place(self, row: int, position: int) -> str:
        """Where a cell is, for a message."""
        return f"{self.name}, row {self.rows[row]}, column {self.names[position]!r}"

    def shown(self, row: int, position: int) -> str:
        """A cell's text, quoted and shortened for a message."""
        return reprlib.repr(as_text(self._frame.iloc[row, position]))

    def reject(self, bad: np.ndarray, position: int, reason: str) -> None:
        """Refuses the first of the rows, or marks them all as dropped."""
        bad = bad & ~self.dropped
        if self._drop or not bad.any():
            self.dropped |= bad
            return
        row = int(bad.argmax())
        message = self.place(row, position)
        if as_text(self._frame.iloc[row, position]):
            message += f": {self.shown(row, position)} {reason}"
        else:
            message += " is blank"
        if bad.sum() > 1:
            message += f" (and {bad.sum() - 1:,} more such rows)"
        raise InputError(f"{message}. Correct that, or pass --drop-invalid (drop_invalid=True) to leave such rows out")

    def labels(self, position: int) -> tuple[np.ndarray, pd.Series]:
        """The column as text, none of it blank."""
        codes, texts = self.column(position)
        self.reject((texts == "").to_numpy()[codes], position, "")
        return codes, texts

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

    def numbers(self, position: int, are_whole: bool = False) -> np.ndarray:
        """The column as finite numbers, but for the rows that are dropped."""
        cells = self.cells(position)
        if pd.api.types.is_any_real_numeric_dtype(cells) or pd.api.types.is_bool_dtype(cells):
            values = np.array(cells.to_numpy(float, na_value=np.nan))
        else:
            values = self._parsed(position, are_whole)
        bad = ~(np.abs(values) < 1e30) & ~self.dropped
        if bad.any():
            advice = numbers.advice(as_text(self._frame.iloc[int(bad.argmax()), position]))
            self.reject(bad, position, f"is not a usable number{advice}")
        return np.where(self.dropped, np.nan, values)

    def _parsed(self, position: int, are_whole: bool) -> np.ndarray:
        """Each cell of a column as a number, or NaN. One that is stored as a number is never parsed."""
        codes, distinct = pd.factorize(self._frame.iloc[:, position].astype(object), use_na_sentinel=False)
        stored = np.array([isinstance(cell, int | float | np.number | Decimal) for cell in distinct]) & pd.notna(
            distinct
        )
        texts = pd.Series([as_text(cell) for cell in distinct], dtype=object).where(~stored, "")
        # The common case, which is far quicker: plain numbers, of which some show the point to be a decimal one.
        values = np.array(pd.to_numeric(texts, errors="coerce"), float)
        if np.isfinite(values).all() and (self._decimal or self._usual or numbers.evident_mark(texts[:_SAMPLE])) == ".":
            return values[codes]
        mark = self._decimal
        if mark is None:
            try:
                mark = numbers.decimal_mark(texts, self._usual, are_whole)
                if mark == "," and stored.any():
                    raise numbers.Ambiguity(int(texts.str.contains(",").argmax()), "is text, in a column of numbers")
            except numbers.Ambiguity as doubt:
                row = int((codes == doubt.args[0]).argmax())
                raise InputError(
                    f"{self.place(row, position)}: {self.shown(row, position)} {doubt.args[1]}. Correct that, or give "
                    'the decimal mark with --decimal (decimal="," or ".")'
                ) from None
        values = numbers.parse(texts, mark)
        values = np.where(np.isnan(values), numbers.truths(texts), values)
        values[stored] = np.array(distinct[stored], float)
        return values[codes]

    def cells(self, position: int) -> pd.Series:
        """A column as it is stored."""
        return self._frame.iloc[:, position]

    def kept(self) -> np.ndarray:
        """The rows that are not dropped."""
        if self.dropped.all():
            raise InputError(f"every row of {self.name} has an invalid value")
        return np.flatnonzero(~self.dropped)

    def account(self) -> str:
        """The sentences that say what was read."""
        text = f"Read {len(self):,} rows of {self.name}"
        if self.dropped.any():
            text += f", less {self.dropped.sum():,} with an invalid value"
        if self.encoding != "utf-8":
            text += f", in the encoding {self.encoding} (--encoding names another)"
        return f"{text}."


class Variable(NamedTuple):
    """Each row's entry is `values[codes]`. The values rise, after a first one that stands for a blank."""

    name: str
    codes: np.ndarray
    values: pd.Index

    @property
    def is_date(self) -> bool:
        return isinstance(self.values, pd.DatetimeIndex)

    @property
    def is_number(self) -> bool:
        return self.values.dtype == float

    @property
    def is_whole(self) -> bool:
        return self.is_number and not (self.values % 1 > 0).any()

    @property
    def is_distinct(self) -> bool:
        """Whether no two rows share a value."""
        return bool(np.bincount(self.codes).max() == 1)

    def take(self, rows: np.ndarray) -> "Variable":
        return self._replace(codes=self.codes[rows])


def _dates(texts: pd.Series) -> pd.Series | None:
    """The texts as moments; None if some are no dates, or if their order hangs on whether the day comes first."""
    filled = texts[texts != ""]
    if filled.empty or not filled[:_SAMPLE].str.match(_DATE).all():
        return None
    leading = pd.to_numeric(filled.str.extract(r"^(\d\d?)[-/. ]", expand=False))

    def reading(dayfirst: bool) -> pd.Series | None:
        guess = "ISO8601" if filled.iloc[0][4:5] == "-" else guess_datetime_format(filled.iloc[0], dayfirst=dayfirst)
        for form in (guess or "mixed", "mixed"):  # the second is slow
            found = pd.to_datetime(filled, format=form, dayfirst=dayfirst, errors="coerce", utc=True)
            if found.notna().all():
                return None if ((found.dt.day if dayfirst else found.dt.month) - leading).abs().max() > 0 else found
        return None

    # The day leads where points part the numbers, and the month follows a year or stands as a word.
    orders = [True] if "." in filled.iloc[0][:3] else [True, False] if leading.notna().any() else [False]
    with warnings.catch_warnings(action="ignore"):
        readings = [found for found in map(reading, orders) if found is not None]
    if not readings or not readings[0].rank().equals(readings[-1].rank()):
        return None
    return readings[0].reindex(texts.index)


def variable(table: UserTable, position: int) -> Variable:
    """A column, which is never refused: a cell that does not fit the others counts as a blank."""
    cells = table.cells(position)
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    meanings: pd.Series | None = pd.Series(distinct)
    if pd.api.types.is_numeric_dtype(cells):
        meanings = pd.Series(distinct.to_numpy(float, na_value=np.nan))
    elif not pd.api.types.is_datetime64_any_dtype(cells):
        texts = pd.Series(distinct, dtype=object).fillna("").astype(str).str.strip().astype(object)
        meanings = _dates(texts)
        if meanings is None and numbers.are_mostly_numbers(texts[codes[:_SAMPLE]]):
            meanings = pd.Series(numbers.loosely(texts))
            if meanings.abs().max() >= 2**53 and texts.str.isdecimal().mean() > 0.5:  # long IDs would merge
                meanings = texts.where(texts.str.isdecimal()).str.zfill(80).rank()
        if meanings is None:
            meanings = texts.str.casefold().where(texts != "")
    ranks, values = pd.factorize(meanings, sort=True)
    return Variable(table.names[position], (ranks + 1).astype(np.int32)[codes], values.insert(0, np.nan))


def checked_time(table: UserTable, position: int) -> Variable:
    """The column that the user gave as the time."""
    time = variable(table, position)
    if not (time.is_date or time.is_number):
        raise InputError(
            f"{table.name}, column {time.name!r}: the time must be numbers, or dates in one form that shows whether "
            f"the day or the month comes first, such as 2025-03-01; it begins with {table.shown(0, position)}"
        )
    table.reject(time.codes == 0, position, "is not a time")
    return time
