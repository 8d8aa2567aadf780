"""Actions that are a few of the items, as lists and assortments are."""

import abc
import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from glbjax._backend import keys
from glbjax._backend.compiling import stays_compiled
from glbjax.errors import InputError
from glbjax.protocol.actions import Combinations
from glbjax.protocol.arms import Arm, ArmSet, checked_scores, greatest
from glbjax.solvers.kernels.scores import ranking


class Places(NamedTuple):
    """The best action has at most `size` items. So it lacks one that so many others beat in both score and value."""

    values: Array
    """What is known of each item besides its score, such as its revenue."""
    size: ArrayLike

    def matters(self, lower: Array, upper: Array) -> Array:
        beats = (lower[:, None] > upper) & (self.values[:, None] >= self.values)
        return beats.sum(axis=0, dtype=jnp.int32) < self.size


class Subsets(Combinations):
    """Up to `size` different items. An arm has `features` of shape (size, dim) and an `index` of shape (size,).

    A place that is left empty has the index -1 and the features 0.
    """

    _items: ArmSet

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The number of places."""

    def __check_init__(self) -> None:
        if not self._items.finite:
            raise InputError("lists and assortments need a finite set of single arms")

    @property
    def items(self) -> ArmSet:
        return self._items

    def with_items(self, items: ArmSet) -> "Subsets":
        return eqx.tree_at(lambda own: own._items, self, items)

    @property
    def contest(self) -> Places:
        return Places(jnp.where(self.available, 0.0, -jnp.inf), jnp.int32(self.size))

    @stays_compiled
    def take(self, index: ArrayLike) -> Arm:
        """The action that has the items in these rows, of which there may be fewer than `size`."""
        index = jnp.atleast_1d(jnp.asarray(index, jnp.int32))
        if index.ndim != 1 or len(index) > self.size:
            raise InputError(f"take needs the rows of at most {self.size} items, got shape {index.shape}")
        index = jnp.pad(index, (0, self.size - len(index)), constant_values=-1)
        features = jnp.where(index[:, None] < 0, 0, self.rows[index])
        return Arm(features=features, index=index, valid=jnp.ones((), bool))

    def _top(self, scores: Array, key: PRNGKeyArray, among: Bool[Array, " items"]) -> Arm:
        """The items of greatest score among some, from the greatest down."""
        scores = checked_scores(scores, len(self.rows))
        if self.size == 1:  # it then breaks a tie as single arms do
            index, _ = greatest(scores, among, key)
            index = jnp.where(among[index], index, -1)
        else:
            lots = jnp.where(among, keys.uniform(key, scores.shape), -1)
            index = ranking(scores, lots, jnp.arange(self.size))
        return dataclasses.replace(self.take(index), valid=~(self.available & jnp.isnan(scores)).any())

    @stays_compiled
    def argmax(self, scores: Float[Array, " items"], key: PRNGKeyArray) -> Arm:
        """The items of greatest score, from the greatest down. Ties are broken at random."""
        return self._top(scores, key, self.available)

    def around(self, item: Arm, key: PRNGKeyArray) -> Arm:
        order_key, tie_key = keys.pair(key)
        order = keys.gumbel(order_key, (len(self.rows),))
        scores = jnp.where(jnp.arange(len(order)) == item.index, jnp.inf, order)
        arm = self._top(scores, tie_key, self.available)
        return dataclasses.replace(arm, valid=item.valid, solved=item.solved)

    def offers(self, arm: Arm) -> Array:
        index = jnp.asarray(arm.index)
        rows = self.rows[index]
        matches = jnp.abs(arm.features - rows).sum(axis=1) <= 1e-4 * jnp.abs(rows).sum(axis=1)
        is_single = (index[:, None] == index).sum(axis=1) == 1
        is_item = (index >= 0) & (index < len(self.rows)) & self.available[index]
        return ((index == -1) | (is_item & matches & is_single)).all()
