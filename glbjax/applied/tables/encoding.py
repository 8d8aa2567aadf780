"""Turns the items' columns into features: an intercept, scaled numbers, and an indicator for each later category."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glbjax import validation
from glbjax._backend import machine
from glbjax.applied.tables.table import as_text, folded
from glbjax.errors import InputError

COLUMN_LIMIT = 100
FEWER = "leave out a column, merge its rare values, or split one that packs several fields, as JSON does"


class Encoding(NamedTuple):
    """Items or contexts as features, and the sentences that tell the user how they were made."""

    arms: pd.DataFrame
    """A row for each item or context, and a column for each coefficient."""
    to_units: np.ndarray
    """The matrix that takes the coefficients of `arms` to those of the user's own columns."""
    notes: list[str]
    categories: dict[str, list[str] | None]
    """Those of each of the user's columns; None for a column of numbers."""

    def of(self, given: Any) -> np.ndarray:
        """The features of one more row, which maps the columns' names to their values."""
        if not isinstance(given, Mapping | pd.Series):
            raise InputError(f"give the context as a mapping from {listed(list(self.categories))} to their values")
        values = {folded(name): value for name, value in given.items()}
        raw = {"intercept": 1.0}
        for name, levels in self.categories.items():
            if folded(name) not in values:
                raise InputError(f"the context lacks {name!r}")
            value = values[folded(name)]
            if levels is None:
                raw[name] = validation.real(name, int(value) if isinstance(value, bool | np.bool_) else value)
                continue
            spelled = {folded(level): level for level in levels}.get(folded(as_text(value)), value)
            raw[f"{name}={validation.choice(name, spelled, levels)}"] = 1.0
        return np.array([raw.get(column, 0.0) for column in self.arms]) @ self.to_units


def listed(names: list[str], most: int = 8) -> str:
    """The first few names, quoted, and the number of the rest."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def _categories(values: pd.Series) -> pd.Categorical:
    """Spellings that differ only in letter case or spacing are one category, under the first of them."""
    spellings = values.unique()
    first: dict[str, str] = {}
    merged = values.map({spelling: first.setdefault(folded(spelling), spelling) for spelling in spellings})
    return pd.Categorical(merged, sorted(merged.unique(), key=folded))


def _independent(columns: np.ndarray) -> list[int]:
    """The columns that do not follow from those before them."""
    kept = []
    basis = np.zeros((len(columns), 0))
    for number, column in enumerate(columns.T):
        rest = column - basis @ (basis.T @ column)
        rest -= basis @ (basis.T @ rest)  # a second pass removes what rounding left
        length = np.linalg.norm(rest)
        if length > 1e-6 * np.linalg.norm(column):
            kept.append(number)
            basis = np.c_[basis, rest / length]
    return kept


def encode(features: pd.DataFrame, seen: np.ndarray) -> Encoding:
    """Encodes a table of items or contexts. Only the rows that were `seen` can tell coefficients apart."""
    numeric = [name for name in features if pd.api.types.is_float_dtype(features[name])]
    categories = {name: _categories(features[name]) for name in features if name not in numeric}
    widths = {name: len(values.categories) - 1 for name, values in categories.items()}
    width = 1 + len(numeric) + sum(widths.values())
    if width > COLUMN_LIMIT:
        widest = max(widths, key=widths.__getitem__, default=None)
        cause = f", of which {widest!r} makes {widths[widest]:,}" if widest else ""
        raise InputError(f"the features make {width:,} columns{cause}, and the limit is {COLUMN_LIMIT}; {FEWER}")
    machine.require(40 * width * len(features), f"{width} features of {len(features):,} rows", "name fewer columns")

    parts = [pd.Series(1.0, features.index, name="intercept")]
    for name in features:
        values = pd.Series(categories.get(name, features[name]), features.index, name=name)
        parts.append(values if name in numeric else pd.get_dummies(values, name, "=", drop_first=True, dtype=float))
    table = pd.concat(parts, axis=1)
    names, raw = list(table), table.to_numpy()
    varies = np.isin(names, numeric) & (np.ptp(raw, axis=0) > 0)
    center = np.where(varies, raw.mean(axis=0), 0)
    spread = np.where(varies, raw.std(axis=0), 1)
    arms = (raw - center) / spread
    kept = _independent(arms[seen])
    to_units = np.diag(1 / spread[kept])
    to_units[0] -= (center / spread)[kept]

    notes = [f"Scaled to mean 0 and variance 1: {listed(numeric)}."] if numeric else []
    notes += [
        f"Encoded {name!r} as {len(values.categories)} categories, measured against {values.categories[0]!r}."
        for name, values in categories.items()
    ]
    if lost := [name for number, name in enumerate(names) if number not in kept]:
        notes.append(f"Left out, as constant or as following from earlier columns: {listed(lost)}.")
    levels = {name: list(categories[name].categories) if name in categories else None for name in features}
    return Encoding(pd.DataFrame(arms[:, kept], features.index, [names[i] for i in kept]), to_units, notes, levels)
