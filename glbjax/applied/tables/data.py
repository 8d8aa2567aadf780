"""A table or a log, as the models and the replay take it."""

from typing import Any, NamedTuple

import numpy as np

from glbjax.applied.tables.encoding import Encoding


class Items(NamedTuple):
    """The arrays have an entry for each row that is kept. More reward is always better here.

    Attributes:
        family: "Bernoulli", "Poisson" or "Gaussian".
        encoding: The items' features.
        titles: What a sentence calls each item.
        item: The position of the row's item among the items.
        context: The rows' own features, if some columns describe the user or the moment.
        notes: What was read, and how.
        warnings: What may be wrong with it.
        is_wide: Whether each round has a row for every item, in order.
        minimize: Whether the user wants less of the reward, which `turned` has therefore turned round.
    """

    family: str
    reward_name: str
    encoding: Encoding
    titles: list[str]
    item: np.ndarray
    reward: np.ndarray
    trials: np.ndarray
    propensity: np.ndarray | None
    context: Encoding | None
    notes: list[str]
    warnings: list[str]
    is_wide: bool = False
    minimize: bool = False

    @property
    def n_items(self) -> int:
        return len(self.encoding.arms)

    @property
    def pooled(self) -> float:
        """The mean reward of one trial."""
        return float(self.reward.sum() / self.trials.sum())

    @property
    def event_rate(self) -> float:
        """The informative outcomes in one trial: the rarer of click and no click, or the count. An amount is one."""
        if self.family == "Gaussian":
            return 1.0
        if self.family == "Bernoulli":
            return min(self.pooled, 1 - self.pooled)
        return self.pooled

    def per_item(self, values: np.ndarray | None) -> np.ndarray:
        """The sum of the rows' values for each item; for None, the number of its rows."""
        return np.bincount(self.item, values, self.n_items)

    def turned(self) -> "Items":
        """The same rows with the reward turned round, so that to seek more of it is to seek less of the user's."""
        if self.family == "Bernoulli":
            return self._replace(reward=self.trials - self.reward, minimize=True)
        notes = list(self.notes)
        if self.family == "Poisson":
            notes.append("Counts that are to be low are modelled as amounts, since a negated count is not Poisson.")
        return self._replace(family="Gaussian", reward=-self.reward, notes=notes, minimize=True)

    def as_given(self, mean: Any) -> Any:
        """A mean reward in the user's terms. It is its own inverse."""
        if not self.minimize:
            return mean
        return 1 - mean if self.family == "Bernoulli" else -mean
