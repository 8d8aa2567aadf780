"""A column as ordered values, whatever it holds: numbers, dates or text."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from glbjax.applied.tables import numbers
from glbjax.applied.tables.table import UserTable
from glbjax.errors import InputError

_SAMPLE = 200
_DATE = r"\d{4}-\d\d(?:$|-)|\d{1,4}([-/. ])\w{1,9}\1\d{1,4}(?:$|[ T,])|(?:\w+,? )?[A-Za-z]{3,9} \d\d?,? \d{4}"
"""How a date begins."""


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
    first = filled.iloc[0]
    with warnings.catch_warnings(action="ignore"):
        forms = [guess_datetime_format(first, dayfirst=dayfirst) for dayfirst in (True, False)]
    if first[:4].isdigit():  # the month follows a leading year
        forms = ["ISO8601", forms[1]]
    elif "May" in first:  # which may be the long name or the short
        forms = [form.replace("%B", month) for form in forms[:1] if form for month in ("%B", "%b")]
    elif "." in first[:3]:  # and the day leads where points part the numbers
        forms = forms[:1]
    parsed = (pd.to_datetime(filled, format=form, errors="coerce", utc=True) for form in forms if form)
    readings = [reading for reading in parsed if reading.notna().all()]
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
            if not meanings.abs().max() < 2**53:  # long IDs would merge
                meanings = None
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
