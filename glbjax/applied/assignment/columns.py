"""Asks of each column that the user has not named whether it could change the answer.

The answer takes the rows to be independent, and the items to be drawn at random, but for the periods, the units, the
propensities and the context. A column shows otherwise if it decided the item, if the rows that share its value move
together, or if it may be a propensity and weighting by it changes the gaps between the items.
"""

import math
import warnings

import numpy as np
import pandas as pd
from scipy.sparse import csgraph

from glbjax.applied.assignment import association, periods
from glbjax.applied.assignment.association import binned, crossed
from glbjax.applied.models import equality
from glbjax.applied.models.equality import LEVEL
from glbjax.applied.tables.data import Items
from glbjax.applied.tables.table import Variable
from glbjax.errors import InputError

_FALSE_ALARMS = 0.003
"""About how often each question finds something among all the columns of a clean log."""
_FEW_VALUES = 20
_BINS = 8
_CELL_TRIALS = 20
"""If most rows sum this many impressions, they are the cells of a cross-tabulation, and not draws of an item."""


def _is_one_for_each(groups: np.ndarray, codes: np.ndarray) -> bool:
    """Whether all the rows of a group have one code."""
    return crossed(groups, codes).max() + 1 == len(np.unique(groups))


class _Check:
    def __init__(self, items: Items, for_replay: bool) -> None:
        self._items = items
        self._for_replay = for_replay
        self._rows = association.independent_rows(items)
        self._drawn = items.take(self._rows)
        self._has_cells = items.unit is None and np.median(items.trials) >= _CELL_TRIALS
        self._no_reward = items.as_given(items.reward / np.maximum(items.trials, 1e-300)) == 0
        self._level = math.log(_FALSE_ALARMS / (1 + len(items.unnamed)))
        self.context_strata = np.zeros(len(items.item), int)
        if not for_replay and items.propensity is None:  # the model of `compare` allows for its context
            for column in items.context_columns:
                if self.is_related(column, self.context_strata) < math.log(LEVEL):
                    self.context_strata = crossed(self.context_strata, binned(column.codes, 2 * _FEW_VALUES))
        self._strata = crossed(self.context_strata, items.period)

    def _among_cells(self, column: Variable, strata: np.ndarray) -> float:
        """`is_related`, for rows that sum many impressions."""
        items = self._items
        cells = association.sums(column.codes, items.item, np.ones(len(column.codes)))
        n_items, sizes = np.diff(cells.indptr), cells.sum(axis=1)
        with warnings.catch_warnings(action="ignore"):  # of an item whose rows do not vary
            rises_with_reward = pd.Series(column.codes).groupby(items.item).corr(pd.Series(items.reward)).min() > 0.5
        is_measure = column.is_number and (rises_with_reward or not column.is_whole)
        # The table is broken down by the column if the items have equally many rows with a value, or few.
        is_even = (cells.power(2).sum(axis=1) * n_items == sizes**2) | ((sizes <= 10 * n_items) & (not is_measure))
        if sizes[is_even & (n_items > 1)].sum() >= sizes.sum() / 2:
            return association.by_shares(items, binned(column.codes, 500), strata, items.trials)
        if is_measure or np.count_nonzero(sizes) > sizes.sum() / 2:  # such as the row's cost, or its orders
            return 0.0
        bins = binned(column.codes, _BINS if column.is_number else 100)
        return association.by_shares(items, bins, strata, items.trials, as_one=True)

    def is_related(self, column: Variable, strata: np.ndarray) -> float:
        """The log p-value of the hypothesis that within strata, the item does not depend on the column."""
        if self._has_cells:
            return self._among_cells(column, strata)
        codes, strata = column.codes[self._rows], strata[self._rows]
        if len(np.unique(codes)) <= _FEW_VALUES:
            return association.by_shares(self._drawn, binned(codes, _FEW_VALUES), strata)
        by_order = association.by_shares(self._drawn, binned(codes, _BINS), strata)
        return min(by_order, association.by_pairs(self._drawn, codes, strata)) + math.log(2)

    def _is_harmless(self, column: Variable) -> bool:
        """Whether it names each row, describes the item, or is an outcome that only a reward can bring."""
        item, codes = self._items.item, column.codes
        if column.is_distinct and (column.is_whole or not column.is_number):  # numbered as they stand, or item by item
            changes = np.count_nonzero(np.diff(item[codes.argsort()]))
            return bool((np.diff(codes) > 0).all() or (changes < self._items.n_items and not column.is_date))
        filled = codes > 0 if np.mean(codes > 0) > 0.5 else slice(None)
        follows_reward = self._no_reward.sum() >= 30 and np.ptp(codes[self._no_reward]) == 0
        return follows_reward or _is_one_for_each(item[filled], codes[filled])

    def _decided_item(self, column: Variable) -> bool:
        """An outcome may follow the item through the reward, so the column must also do so among equal rewards."""
        if self._items.is_wide or self.is_related(column, self._strata) > self._level:
            return False
        rewards = binned(self._items.reward, min(max(len(self._rows) // 200, 2), 50))
        return self._has_cells or self.is_related(column, crossed(self._strata, rewards)) < math.log(_FALSE_ALARMS / 3)

    def _moves_together(self, column: Variable) -> bool:
        """Whether it has many groups of rows, whose errors add up enough to explain a difference away."""
        items = self._items
        sizes = np.bincount(column.codes)
        if items.unit is not None or np.count_nonzero(sizes > 1) < _FEW_VALUES / 2:
            return False
        if equality.clustering(items, column.codes) > self._level:
            return False
        clustered = items._replace(unit=column.codes)
        return equality.of_clusters(items) < 5 * LEVEL and equality.of_clusters(clustered) >= LEVEL

    def _weighted_by(self, column: Variable) -> Items | None:
        """The log with the column as its propensities, if it has none and those would fit."""
        if self._items.propensity is not None or self._items.is_wide or not column.is_number:
            return None
        values = column.values.to_numpy()[column.codes]
        if not ((values > 0) & (values <= 1)).all() or np.mean(1 / values) > 2 * self._items.n_items:
            return None
        weighted = self._items._replace(propensity=values)
        return None if periods.misfit(weighted) else weighted

    def _advice(self, column: Variable) -> str:
        """What settles a column that decided the item. Numbers may be an outcome, so they are no context."""
        if column.is_date:
            return "If it says when the item was shown, name it with --time"
        advice = "If it orders the rows, name it with --time. "
        filled = column.codes > 0
        has_groups = (
            _is_one_for_each(column.codes[filled], self._items.item[filled]) or len(column.values) > 5 * _FEW_VALUES
        )
        if has_groups and not column.is_distinct and (column.is_whole or not column.is_number):
            advice = "If it names who or what is measured again and again, name it with --unit. "
        if self._for_replay and self._items.propensity is not None and not column.is_number:
            return f"{advice}If it is a segment that is offered other items, name it with --context"
        if self._for_replay or column.is_number:
            return f"{advice}If the items were chosen by it, give each row's chance of its item with --propensity"
        return f"{advice}If it was known before the item was shown, name it with --context"

    def comes_in_runs(self) -> bool:
        """Whether rows that are next to each other in time share an item, more than their period explains."""
        time = self._drawn.time
        if time is None or self._items.is_wide or self._has_cells:
            return False
        pairs = np.lexsort((np.random.default_rng(0).random(len(time.codes)), time.codes)).argsort() // 2
        return association.by_pairs(self._drawn, pairs, self._strata[self._rows], allowed=0.1) < self._level

    def objection(self, column: Variable) -> str | None:
        """How the column could change the answer, and what settles that; None if it could not."""
        if self._is_harmless(column):
            return None
        decided_item = self._decided_item(column)
        weighted = self._weighted_by(column)
        if weighted is not None and (decided_item or equality.change_by_weights(weighted) < self._level):
            return "it may be each row's chance of its item, which would matter. If so, name it with --propensity"
        if decided_item:
            return f"which item a row shows depends on it. {self._advice(column)}"
        if self._moves_together(column):
            return "rows that share its value move together. If it names a user or the like, name it with --unit"
        return None


def _are_comparable(items: Items) -> bool:
    """Whether each item shares a period with another, and so on, to all the others."""
    trials = items.per_cell(items.trials)[:, items.per_item(items.trials) > 0]
    return csgraph.connected_components(trials.T @ trials > 0)[0] == 1


def checked(items: Items, for_replay: bool) -> Items:
    """Refuses a table if a column could change the answer, and adds the doubts that no keyword would settle."""
    check = _Check(items, for_replay)
    for column in items.unnamed:
        if objection := check.objection(column):
            raise InputError(
                f"the column {column.name!r} could change the answer: {objection}. If it is an outcome, describes the "
                "item, or is known not to matter, name it with --ignore"
            )
    for column in items.context_columns if for_replay else []:
        if check.objection(column):
            raise InputError(
                f"the items were not drawn at random within the context {column.name!r}, so the replay would be "
                "biased; name the column with each row's true chance of its item with --propensity"
            )

    doubts = []
    if items.propensity is not None and (misfit := periods.misfit(items)):
        doubts.append(f"The propensities do not fit the log, so estimates would be biased: {misfit}.")
    if not _are_comparable(items) or check.comes_in_runs():
        doubts.append(
            "Some items were shown at other times or to other people than the rest, so their difference cannot be told "
            "from that of the times or the people. If each hour or day had its item by lot, name that with --unit."
        )
    period = Variable("period", items.period, items.encoding.arms.index)
    has_context = items.context is not None and not for_replay
    if has_context and check.is_related(period, check.context_strata) < math.log(LEVEL):
        doubts.append(
            "The items' shares change over time, which the model with a context does not allow for. Add the period to "
            "the context, name the propensities, or leave the context out."
        )
    return items._replace(doubts=tuple(doubts))
