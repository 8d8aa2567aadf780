"""Finds the table in a text file, a workbook or a DataFrame."""

import csv
import io
import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

from glbjax.analysis.notation import counted
from glbjax.applied.options import TableOptions
from glbjax.applied.tables.table import UserTable, folded
from glbjax.errors import InputError

ROW_LIMIT = 5_000_000
BYTE_LIMIT = 1_000_000_000
WORKBOOK_BYTE_LIMIT = 50_000_000

_SEPARATORS = ",;\t|"
_USUAL = ("utf-8", "utf-16le", "utf-16be", "cp1252")
_TOP = 50
"""The header is among this many lines."""

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def read(source: Source, wanted: str, options: TableOptions) -> UserTable:
    """The table whose header, which may have a title above it, names the column `wanted`."""
    if isinstance(source, pd.DataFrame):
        _check_limit("the DataFrame", len(source), ROW_LIMIT)
        names = [name for name in source.index.names if name is not None and name not in source.columns]
        if names and (not options.wide or options.reward or options.time or options.unit or options.context):
            source = source.reset_index(names).set_axis(source.index.to_flat_index())
        mixed = [pd.api.types.infer_dtype(cells) in ("mixed", "bytes") for _, cells in source.items()]
        if any(mixed):
            source = source.map(
                lambda cell: repr(cell) if isinstance(cell, list | dict | set | bytes | np.ndarray) else cell
            )
        return UserTable("the DataFrame", source, options, ".")
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a table must be a DataFrame or the path of a file, got {type(source).__name__}")
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        _check_limit(path, path.stat().st_size, WORKBOOK_BYTE_LIMIT, "bytes", advice="; save it as CSV")
        return _workbook(path, wanted, options)
    _check_limit(path, path.stat().st_size, BYTE_LIMIT, "bytes")
    return _text(path, wanted, options)


def _check_limit(name: Any, count: int, limit: int, unit: str = "rows", advice: str = "") -> None:
    if count > limit:
        raise InputError(f"{name} has {count:,} {unit}, and the limit is {limit:,}{advice}")


def _merit(row: Iterable[Any], wanted: str) -> tuple[bool, int]:
    """How much a row looks like the header: whether it names the column, and then its number of words."""
    cells = [folded(cell) for cell in row]
    return folded(wanted) in cells, sum(any(map(str.isalpha, cell)) for cell in cells)


def _below_header(name: str, cells: pd.DataFrame) -> pd.DataFrame:
    _check_limit(name, len(cells) - 1, ROW_LIMIT)
    return cells.iloc[1:].set_axis(cells.iloc[0], axis=1)


def _decoded(path: Path, data: bytes, encoding: str | None) -> tuple[str, str]:
    """The text, and the name of its encoding."""
    read = UnicodeDammit(data, [encoding] if encoding else [], user_encodings=["utf-8", "cp1252"])
    text, found = read.unicode_markup or "", read.original_encoding or ""
    if found not in ([encoding.lower()] if encoding else _USUAL) or "\0" in text:
        raise InputError(
            f"{path} cannot be read as {repr(encoding) if encoding else 'text in UTF-8, UTF-16 or Windows-1252'}; name "
            "its encoding with --encoding, such as cp1251 or shift_jis, or save it as CSV in UTF-8"
        )
    return text, found


def _check_quotes(path: Path, cells: pd.DataFrame, separator: str) -> None:
    """Refuses a quoted cell that runs over several lines and holds whole rows, as after a stray quotation mark."""
    for _, column in cells.items():
        for line, cell in column[column.str.contains("\n", regex=False, na=False)].items():
            breaks = cell.count("\n")
            if cell.count(separator) >= (cells.shape[1] - 1) * breaks:
                raise InputError(
                    f"{path}, line {line}: a quotation mark opens a cell that swallows the next "
                    f"{counted(breaks, 'line')}. Remove that mark, or double it within a quoted cell"
                )


def _text(path: Path, wanted: str, options: TableOptions) -> UserTable:
    """The cells of a text file, under the separator that gives the best header."""
    data = path.read_bytes()
    _check_limit(str(path), data.count(b"\n") - _TOP, ROW_LIMIT)
    if not data.strip(b"\xef\xbb\xbf\xff\xfe"):
        raise InputError(f"{path} is empty")
    text, encoding = _decoded(path, data, options.encoding)
    stream = io.StringIO(text, newline=None)
    lines = list(itertools.islice(stream, _TOP))
    try:
        merits = {
            (number, separator): _merit(next(csv.reader([line], delimiter=separator, skipinitialspace=True)), wanted)
            for number, line in enumerate(lines)
            for separator in _SEPARATORS
        }
        header, separator = max(merits, key=merits.__getitem__)
        # Numbers can name the columns only on the first line, and if no two are alike.
        names = lines[header].strip().split(separator)
        may_be_numbered = header == 0 and wanted in names and len(set(names)) == len(names)
        if merits[header, separator][1] == 0 and not may_be_numbered:
            raise InputError(f"{path} has no header: its first line of data must have the columns' names above it")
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
    cells = cells.set_axis(cells.index + header + 1)
    if '"' in text and len(cells) + header < len(text.splitlines()):
        _check_quotes(path, cells, separator)
    usual_mark = "." if separator == "," else None
    return UserTable(str(path), _below_header(str(path), cells), options, usual_mark, encoding)


def _workbook(path: Path, wanted: str, options: TableOptions) -> UserTable:
    """The cells of the one sheet that has the column, or if none has, of the first."""
    cells = None
    try:
        with pd.ExcelFile(path, engine="openpyxl") as book:
            tops = pd.read_excel(book, None, header=None, nrows=_TOP, dtype=object, na_filter=False)
            merits = {sheet: [_merit(row, wanted) for row in top.to_numpy()] for sheet, top in tops.items() if len(top)}
            sheets = [sheet for sheet in merits if max(merits[sheet])[0]] or list(merits)[:1]
            if len(sheets) == 1:
                cells = pd.read_excel(book, sheets[0], header=None, dtype=object, na_filter=False)
    except Exception as error:  # openpyxl raises many kinds
        raise InputError(f"{path} cannot be read as a workbook ({type(error).__name__}: {error})") from None
    if not sheets:
        raise InputError(f"{path} is empty")
    if cells is None:
        raise InputError(f"{path} has {wanted!r} in the sheets {sheets}; save the one to use on its own")
    sheet = sheets[0]
    header = merits[sheet].index(max(merits[sheet]))
    numbered = cells.set_axis(np.arange(1, len(cells) + 1))
    name = f"{path}, sheet {sheet!r}"
    return UserTable(name, _below_header(name, numbered.iloc[header:]), options, ".")
