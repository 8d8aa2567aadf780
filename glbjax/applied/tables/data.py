"""A table or a log, as the models and the replay take it."""

from typing import Any, NamedTuple

import numpy as np

from glbjax.applied.tables.encoding import Encoding
from glbjax.applied.tables.table import Variable
from glbjax.families import Bernoulli, Gaussian
from glbjax.families.base import Family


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
            notes.append("Counts that are to be low are modelled as amounts, since a negated count is not Poisson.")
        return self._replace(family=Gaussian(), reward=-self.reward, notes=notes, minimize=True)

    def as_given(self, mean: Any) -> Any:
        """A mean reward in the user's terms. It is its own inverse."""
        if not self.minimize:
            return mean
        return 1 - mean if self.has_clicks else -mean
