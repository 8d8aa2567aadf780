"""Lists, in which each item has a reward of its own: semi-bandits and cascades."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from glbjax._backend import keys
from glbjax._backend.compiling import stays_compiled
from glbjax.errors import InputError
from glbjax.families.base import Family
from glbjax.protocol import fields
from glbjax.protocol.actions import ActionKind, check_bernoulli, shortfall
from glbjax.protocol.arms import Arm, ArmSet
from glbjax.protocol.history import Counts, History, RowBuffer, room_for
from glbjax.protocol.records import Feedback
from glbjax.protocol.subsets import Subsets
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.summary import Summary

if TYPE_CHECKING:
    from glbjax.protocol.problem import Problem

MOST_PLACES = 1000
FEEDBACKS = ("each", "cascade")


class RankedList(ActionKind):
    """A round shows `size` items. Its outcome has a reward for each place, and 0 where none was seen.

    Args:
        size: The number of places.
        feedback: "each" if every reward is seen, and the list is worth their sum. In a "cascade" the user stops at the
            first click, which is worth 1.
    """

    name: ClassVar[str] = "lists"
    size: int = fields.size("size", MOST_PLACES)
    feedback: str = fields.choice("feedback", FEEDBACKS)

    @property
    def outcome_shape(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def is_cascade(self) -> bool:
        return self.feedback == "cascade"

    def over(self, items: ArmSet) -> ListSet:
        return ListSet(items, self)

    def posed(self, problem: Problem) -> Problem:
        if self.is_cascade:
            check_bernoulli(problem, "a cascade")
        return super().posed(problem)

    def history(self, problem: Problem, feedbacks: int | None) -> History:
        if feedbacks is None and problem.arms is not None:
            return ListHistory(Counts.empty(len(problem.arms.rows)), self)
        room = room_for(problem, feedbacks, rows_each=self.size)
        return ListHistory(RowBuffer.empty(problem.dim, room, problem.family), self)

    def is_seen(self, arm: Arm, rewards: Array) -> Array:
        """Which places the user looked at."""
        is_filled = jnp.asarray(arm.index) >= 0
        if not self.is_cascade:
            return is_filled
        clicks = (is_filled & (rewards != 0)).astype(jnp.int32)
        return is_filled & (jnp.cumsum(clicks) == clicks)

    def counts(self, feedback: Feedback) -> Array:
        return feedback.count * self.is_seen(feedback.arm, feedback.reward)

    def check_outcomes(self, outcomes: np.ndarray) -> None:
        if self.is_cascade and not is_one_or_none(outcomes):
            raise InputError("a cascade ends at its first click, so its reward has at most one 1, and else 0")

    def working_room(self, n_items: int) -> int:
        return n_items**2


def is_one_or_none(outcomes: np.ndarray) -> bool:
    """Whether each line has at most one 1, and else 0."""
    return bool(np.isin(outcomes, (0, 1)).all() and (outcomes.sum(axis=1) <= 1).all())


class ListSet(Subsets):
    """The lists of one round. It extends `Subsets` to share the choice of the items with assortments."""

    kind: RankedList

    def __init__(self, items: ArmSet, kind: RankedList) -> None:
        self._items = items
        self.kind = kind

    @property
    def size(self) -> int:
        return self.kind.size

    def _scores(self, family: Family, theta: Array, arm: Arm) -> Array:
        return jnp.where(jnp.asarray(arm.index) < 0, family.plain_point, arm.features @ theta)

    def draw(self, family: Family, theta: Float[Array, " dim"], arm: Arm, key: PRNGKeyArray) -> Array:
        rewards = family.sample(key, self._scores(family, theta, arm))
        return jnp.where(self.kind.is_seen(arm, rewards), rewards, 0)

    def worth(self, arm: Arm, outcome: Array) -> Array:
        return outcome.sum()

    def regret(self, family: Family, theta: Float[Array, " dim"], arm: Arm) -> Array:
        """A list with an empty place, while there is an item to fill it, is not on offer."""
        best = self.best(theta, keys.root(0))
        is_filled = jnp.asarray(best.index) >= 0
        scores = self.scores(theta)

        def ranked(one: Arm) -> Array:
            own = jnp.where(jnp.asarray(one.index) < 0, -jnp.inf, scores[one.index])
            return jnp.where(is_filled, -jnp.sort(-own), family.plain_point)

        top, own = ranked(best), ranked(arm)
        own = jnp.where(shortfall(top, own, jnp.abs(top) / 4) == 0, top, own)
        gaps = family.gap(top, own)
        if self.kind.is_cascade:
            # The chances of no click differ by a sum, in which one more place of the best list is taken in each term.
            places = np.arange(self.size)
            misses = jnp.where(is_filled, family.mean(-jnp.where(places < places[:, None], top, own)), 1)
            gaps *= jnp.where(places == places[:, None], 1, misses).prod(axis=1)
        is_full = (jnp.asarray(arm.index) >= 0).sum() == is_filled.sum()
        return jnp.where(self.offers(arm) & is_full, gaps.sum(), jnp.nan)


class ListHistory(History):
    """Each item that was seen is a row of a plain history. One that was not is an empty row."""

    plain: History
    kind: RankedList

    @stays_compiled
    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> ListHistory:
        plain = self.kind.each_row(feedback, lambda history, row: history.add(row, weight), self.plain)
        return ListHistory(plain, self.kind)

    def rows(self, problem: Problem) -> Rows:
        return self.plain.rows(problem)

    @property
    def capacity(self) -> int | None:
        return None if self.plain.capacity is None else self.plain.capacity // self.kind.size

    @property
    def mark(self) -> Any:
        return self.plain.mark

    def _summary(self) -> Summary | None:
        return self.plain._summary()

    def discounted(self, factor: ArrayLike) -> ListHistory:
        return ListHistory(self.plain.discounted(factor), self.kind)

    def windowed(self, size: int) -> ListHistory:
        return ListHistory(self.plain.windowed(size * self.kind.size), self.kind)
