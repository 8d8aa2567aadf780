"""The arms of a duel."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from glbjax._backend import keys
from glbjax.errors import InputError
from glbjax.protocol.actions import ActionKind, check_bernoulli
from glbjax.protocol.arms import Arm, ArmSet
from glbjax.protocol.problem import Problem
from glbjax.solvers.kernels.linalg import raised, whitened


class Pairs(ArmSet):
    """Every ordered pair (i, j) of K items, as one arm with the features x_i - x_j and the index i·K + j.

    It does not count as `finite`, so a history keeps a row for each duel and none for each pair. Only `rows` builds the
    K² differences.

    Args:
        items: The items, with or without a mask.
    """

    finite: ClassVar[bool] = False
    _items: ArmSet

    def __init__(self, items: ArmSet) -> None:
        self._items = items

    @property
    def items(self) -> ArmSet:
        return self._items

    @property  # type: ignore[misc]
    def dim(self) -> int:  # type: ignore[override, misc]
        return self._items.dim

    @property
    def rows(self) -> Float[Array, "pairs dim"]:
        rows = self._items.rows
        return (rows[:, None] - rows).reshape(-1, self.dim)

    @property
    def restricted(self) -> bool:
        return self._items.restricted

    @property
    def available(self) -> Bool[Array, " pairs"]:
        return (self._items.available[:, None] & self._items.available).ravel()

    def with_items(self, items: ArmSet) -> "Pairs":
        return Pairs(items)

    def of(self, first: Arm, second: Arm) -> Arm:
        """The pair of two items."""
        return Arm(
            features=first.features - second.features,
            index=first.index * len(self._items.rows) + second.index,
            valid=jnp.logical_and(first.valid, second.valid),
            solved=jnp.logical_and(first.solved, second.solved),
        )

    def members(self, pair: Arm) -> tuple[Arm, Arm]:
        """The two items of a pair."""
        first, second = jnp.divmod(pair.index, len(self._items.rows))
        return self._items.take(first), self._items.take(second)

    def take(self, index: ArrayLike) -> Arm:
        return self.of(*self.members(Arm(features=jnp.zeros(self.dim), index=jnp.asarray(index, jnp.int32))))

    def random(self, key: PRNGKeyArray) -> Arm:
        return self.of(*map(self._items.random, keys.pair(key)))

    def best(self, theta: Float[Array, " dim"], key: PRNGKeyArray) -> Arm:
        """The pair of least regret under theta: its best item, twice."""
        item = self._items.best(theta, key)
        return self.of(item, item)

    def argmax(self, scores: Float[Array, "items items"], key: PRNGKeyArray) -> Arm:
        """The pair with the greatest score. `scores` has shape (K, K), or (K²,)."""
        count = len(self._items.rows)
        scores = jnp.where(self._items.available, jnp.reshape(scores, (count, count)), -jnp.inf)
        first_key, second_key = keys.pair(key)
        first = self._items.argmax(scores.max(axis=1), first_key)
        return self.of(first, self._items.argmax(scores[first.index], second_key))

    def widths(self, matrix: Float[Array, "dim dim"]) -> Float[Array, "items items"]:
        """The norm of each pair's features, in the inverse of a matrix."""
        rows = self._items.rows
        # Taking one item from all removes a constant feature, whose large terms would have to cancel.
        white = whitened(raised(matrix), rows - rows[0])
        lengths = (white**2).sum(axis=1)
        squares = lengths[:, None] + lengths - 2 * white @ white.T
        return jnp.sqrt(jnp.where(jnp.eye(len(rows), dtype=bool), 0, jnp.maximum(squares, 0)))

    def offers(self, arm: Arm) -> Array:
        first, second = self.members(arm)
        size = jnp.abs(first.features).sum() + jnp.abs(second.features).sum()
        matches = jnp.abs(arm.features - first.features + second.features).sum() <= 1e-4 * size
        return matches & self._items.offers(first) & self._items.offers(second)

    def gaps(self, theta: Float[Array, " dim"], arm: Arm) -> Array:
        """How far each item of a pair is below the best in x·theta, of shape (2,). It is NaN off the set."""
        values = [self._items.values(theta, item) for item in self.members(arm)]
        return jnp.where(self.offers(arm), jnp.stack([top - own for top, own in values]), jnp.nan)

    def values(self, theta: Float[Array, " dim"], arm: Arm) -> tuple[Array, Array]:
        """The greatest x·theta of an item, and the mean of the pair's two."""
        top, _ = self._items.values(theta, self.members(arm)[0])
        return top, top - self.gaps(theta, arm).mean()


class Duel(ActionKind):
    """A round plays a pair of items, and its reward is 1 if the first wins."""

    name: ClassVar[str] = "pairs"

    @property
    def outcome_shape(self) -> tuple[int, ...]:
        return ()

    def over(self, items: ArmSet) -> Pairs:
        if not items.finite:
            raise InputError("pairs need a finite set of single arms")
        return Pairs(items)

    def posed(self, problem: Problem) -> Problem:
        check_bernoulli(problem, "a duel")
        return dataclasses.replace(super().posed(problem), arm_bound=2 * problem.arm_bound)

    def working_room(self, n_items: int) -> int:
        return 4 * n_items**2
