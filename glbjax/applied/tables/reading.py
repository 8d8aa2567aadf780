"""Finds the table in a text file, a workbook or a DataFrame."""

import csv
import io
import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import charset_normalizer
import numpy as np
import pandas as pd

from glbjax import validation
from glbjax.applied.tables import numbers
from glbjax.applied.tables.table import Table, folded
from glbjax.errors import InputError

ROW_LIMIT = 5_000_000
BYTE_LIMIT = 1_000_000_000
WORKBOOK_BYTE_LIMIT = 50_000_000

_SEPARATORS = ",;\t|"
_TOP = 50
"""The header is among this many lines."""

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def read(source: Source, wanted: str, *, decimal: str | None = None, drop_invalid: bool = False) -> Table:
    """The table whose header, which may have a title above it, names the column `wanted`."""
    decimal = None if decimal is None else validation.choice("decimal mark", decimal, numbers.MARKS)
    drop_invalid = validation.flag("drop_invalid", drop_invalid)
    if isinstance(source, pd.DataFrame):
        _check_rows("the DataFrame", len(source))
        keyed = folded(wanted) in map(folded, filter(None, source.index.names)) and wanted not in source.columns
        frame = source.reset_index().set_axis(source.index.to_flat_index()) if keyed else source
        return Table("the DataFrame", frame, decimal, ".", drop_invalid)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a table must be a DataFrame or the path of a file, got {type(source).__name__}")
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    if (size := path.stat().st_size) > (limit := WORKBOOK_BYTE_LIMIT if workbook else BYTE_LIMIT):
        raise InputError(f"{path} has {size:,} bytes, and the limit is {limit:,}{'; save it as CSV' * workbook}")
    name, cells, usual = _workbook(path, wanted) if workbook else _text(path, wanted)
    _check_rows(name, len(cells) - 1)
    return Table(name, cells.iloc[1:].set_axis(cells.iloc[0], axis=1), decimal, usual, drop_invalid)


def _check_rows(name: str, count: int) -> None:
    if count > ROW_LIMIT:
        raise InputError(f"{name} has {count:,} rows, and the limit is {ROW_LIMIT:,}")


def _merit(row: Iterable[Any], wanted: str) -> tuple[bool, int]:
    """How much a row looks like the header: it names the column, and has many words."""
    cells = [folded(cell) for cell in row]
    return folded(wanted) in cells, sum(any(map(str.isalpha, cell)) for cell in cells)


def _text(path: Path, wanted: str) -> tuple[str, pd.DataFrame, str | None]:
    """The name, the cells from the header on by their row number, and the decimal mark to presume."""
    data = path.read_bytes()
    _check_rows(str(path), data.count(b"\n") - _TOP)
    decoded = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise InputError(f"{path} is not a text file; save it as CSV in UTF-8, or as .xlsx")
    stream = io.StringIO(text, newline=None)
    lines = list(itertools.islice(stream, _TOP))
    try:
        merits = {
            (number, separator): _merit(next(csv.reader([line], delimiter=separator, skipinitialspace=True)), wanted)
            for number, line in enumerate(lines)
            for separator in _SEPARATORS
        }
        if not merits or not max(merits.values())[1] + max(merits.values())[0]:
            raise InputError(f"{path} has no header: its first line of data must have the columns' names above it")
        header, separator = max(merits, key=merits.__getitem__)
        # The lines above stay as empty ones, so that pandas counts lines as the user does.
        stream = io.StringIO("\n" * header + "".join(lines[header:]) + stream.read())
        cells = pd.read_csv(
            stream,
            sep=separator,
            header=None,
            skiprows=header,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(f"{path} is not a regular table: {str(error).split('error: ')[-1].strip()}") from None
    return str(path), cells.set_axis(cells.index + header + 1), "." if separator == "," else None


def _workbook(path: Path, wanted: str) -> tuple[str, pd.DataFrame, str]:
    """The same, of the one sheet that has the column."""
    try:
        with pd.ExcelFile(path, engine="openpyxl") as book:
            tops = pd.read_excel(book, None, header=None, nrows=_TOP, dtype=object, na_filter=False)
            merits = {sheet: [_merit(row, wanted) for row in top.to_numpy()] for sheet, top in tops.items() if len(top)}
            named = [sheet for sheet in merits if max(merits[sheet])[0]] or list(merits)[:1]
            single = len(named) == 1
            cells = pd.read_excel(book, named[0], header=None, dtype=object, na_filter=False) if single else None
    except Exception as error:  # openpyxl raises many kinds
        raise InputError(f"{path} cannot be read as a workbook ({type(error).__name__}: {error})") from None
    if cells is None:
        reason = f"has {wanted!r} in the sheets {named}; save the one to use on its own" if named else "is empty"
        raise InputError(f"{path} {reason}")
    header = merits[named[0]].index(max(merits[named[0]]))
    return f"{path}, sheet {named[0]!r}", cells.set_axis(np.arange(1, len(cells) + 1)).iloc[header:], "."
