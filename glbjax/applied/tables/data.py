"""A table or a log as the models and the replay take it, with the items' columns turned into features."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glbjax import validation
from glbjax._backend import machine
from glbjax.applied.tables.table import Variable, as_text, folded
from glbjax.errors import InputError, quoted
from glbjax.families import Bernoulli, Gaussian
from glbjax.families.base import Family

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
            raise InputError(f"give the context as a mapping from {quoted(self.categories)} to their values")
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

    notes = [f"Scaled to mean 0 and variance 1: {quoted(numeric)}."] if numeric else []
    notes += [
        f"Encoded {name!r} as {len(values.categories)} categories, measured against {values.categories[0]!r}."
        for name, values in categories.items()
    ]
    if lost := [name for number, name in enumerate(names) if number not in kept]:
        notes.append(f"Left out, as constant or as following from earlier columns: {quoted(lost)}.")
    levels = {name: list(categories[name].categories) if name in categories else None for name in features}
    return Encoding(pd.DataFrame(arms[:, kept], features.index, [names[i] for i in kept]), to_units, notes, levels)


class Items(NamedTuple):
    """The arrays have an entry for each row that is kept. More reward is always better here.

    Attributes:
        family: Bernoulli, Poisson or Gaussian, with a dispersion of 1.
        encoding: The items' features.
        titles: What a sentence calls each item.
        item: The position of the row's item among the items.
        period: The items are compared among the rows of one period.
        unit: Numbers the users, or whatever else several rows may measure, from 0.
        time: The column by which the rows are in order.
        context: The rows' own features, if some columns describe the user or the moment.
        context_columns: Those columns.
        unnamed: The columns that the user has not named.
        notes: What was read, and how.
        doubts: Why no winner can be named.
        is_wide: Whether each round has a row for every item, in order.
        minimize: Whether the user wants less of the reward, which `turned` has therefore negated.
    """

    family: Family
    reward_name: str
    encoding: Encoding
    titles: list[str]
    item: np.ndarray
    reward: np.ndarray
    trials: np.ndarray
    period: np.ndarray
    propensity: np.ndarray | None
    unit: np.ndarray | None
    time: Variable | None
    context: Encoding | None
    context_columns: list[Variable]
    unnamed: list[Variable]
    notes: list[str]
    doubts: tuple[str, ...] = ()
    is_wide: bool = False
    minimize: bool = False

    @property
    def n_items(self) -> int:
        return len(self.encoding.arms)

    @property
    def has_clicks(self) -> bool:
        return isinstance(self.family, Bernoulli)

    @property
    def has_amounts(self) -> bool:
        return isinstance(self.family, Gaussian)

    @property
    def is_simple(self) -> bool:
        """Whether the rows are independent and count alike."""
        return self.unit is None and self.propensity is None

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.item)) if self.propensity is None else 1 / self.propensity

    @property
    def clusters(self) -> np.ndarray:
        """Numbers the groups of rows that are independent of each other: the units, or else the rounds."""
        if self.unit is not None:
            return self.unit
        return np.arange(len(self.item)) // (self.n_items if self.is_wide else 1)

    @property
    def pooled(self) -> float:
        """The mean reward of one trial."""
        return float(self.reward.sum() / self.trials.sum())

    @property
    def event_rate(self) -> float:
        """The informative outcomes in one trial: the rarer of click and no click, or the count. An amount is one."""
        if self.has_amounts:
            return 1.0
        return min(self.pooled, 1 - self.pooled) if self.has_clicks else self.pooled

    def per_item(self, values: np.ndarray | None) -> np.ndarray:
        """The sum of the rows' values for each item; for None, the number of its rows."""
        return np.bincount(self.item, values, self.n_items)

    def per_cell(self, values: np.ndarray) -> np.ndarray:
        """The sums of the rows' values, of shape (periods, items)."""
        cells = (self.period.max() + 1) * self.n_items
        return np.bincount(self.period * self.n_items + self.item, values, cells).reshape(-1, self.n_items)

    def scaled(self, factors: np.ndarray) -> "Items":
        """The rows, of which each counts that many times."""
        return self._replace(trials=factors * self.trials, reward=factors * self.reward)

    def take(self, rows: np.ndarray) -> "Items":
        """Those rows, in that order."""
        arrays = {name: value[rows] for name, value in self._asdict().items() if isinstance(value, np.ndarray)}
        return self._replace(
            time=None if self.time is None else self.time.take(rows),
            context=None if self.context is None else self.context._replace(arms=self.context.arms.iloc[rows]),
            context_columns=[column.take(rows) for column in self.context_columns],
            unnamed=[column.take(rows) for column in self.unnamed],
            **arrays,
        )

    def turned(self) -> "Items":
        """The same rows with the reward negated, so that to seek more of it is to seek less of the user's."""
        if self.has_clicks:
            return self._replace(reward=self.trials - self.reward, minimize=True)
        notes = list(self.notes)
        if not self.has_amounts:
            notes.append("Counts that are to be low are modelled as Gaussian, since a negated count is not Poisson.")
        return self._replace(family=Gaussian(), reward=-self.reward, notes=notes, minimize=True)

    def as_given(self, mean: Any) -> Any:
        """A mean reward in the user's terms. It is its own inverse."""
        if not self.minimize:
            return mean
        return 1 - mean if self.has_clicks else -mean
