"""Slates: one item for each slot, and one reward for them all."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from glbjax._backend import keys
from glbjax._backend.compiling import stays_compiled
from glbjax.errors import InputError
from glbjax.protocol import fields
from glbjax.protocol.actions import ActionKind, Combinations
from glbjax.protocol.arms import Arm, ArmSet, FiniteArms, checked_scores, checked_theta, greatest
from glbjax.protocol.lists import MOST_PLACES
from glbjax.solvers.kernels.scores import ties

if TYPE_CHECKING:
    from glbjax.protocol.problem import Problem


class Slate(ActionKind):
    """A round takes one item for each slot. Their features are joined into one vector, which earns one reward.

    Args:
        slots: The number of slots. The items are listed slot after slot, and each slot has equally many.
    """

    name: ClassVar[str] = "slates"
    slots: int = fields.size("slots", MOST_PLACES)

    @property
    def outcome_shape(self) -> tuple[int, ...]:
        return ()

    def over(self, items: ArmSet) -> SlateSet:
        if len(items.rows) % self.slots:
            raise InputError(f"{len(items.rows):,} items cannot be shared equally between {self.slots} slots")
        available = items.available.reshape(self.slots, -1) if items.restricted else None
        return SlateSet(items.rows.reshape(self.slots, -1, items.dim), available)

    def example(self, problem: Problem) -> ArmSet:
        return SlateSet(jnp.ones((self.slots, 2, problem.dim // self.slots)))

    def posed(self, problem: Problem) -> Problem:
        return dataclasses.replace(
            super().posed(problem),
            dim=self.slots * problem.dim,
            rank=self.slots * problem.rank,
            arm_bound=math.sqrt(self.slots) * problem.arm_bound,
        )


class SlateSet(Combinations):
    """The slates of one round. An arm has the joined `features`, and an `index` with each slot's item.

    As a row of `rows`, an item has its features in its slot's part of the vector, and 0 elsewhere.

    Attributes:
        by_slot: Each item's own features, of shape (slots, items, dim / slots).
        mask: Which items are on offer, of shape (slots, items); None if all are.
    """

    by_slot: Float[Array, "slots items part"]
    mask: Array | None

    def __init__(self, by_slot: Array, mask: Array | None = None) -> None:
        self.by_slot = by_slot
        self.mask = mask

    @property  # type: ignore[misc]
    def dim(self) -> int:  # type: ignore[override, misc]
        slots, _, part = self.by_slot.shape
        return slots * part

    @property
    def items(self) -> ArmSet:
        rows = self.by_slot[:, :, None] * jnp.eye(len(self.by_slot))[:, None, :, None]
        return FiniteArms(rows.reshape(-1, self.dim), None if self.mask is None else self.mask.ravel())

    def scores(self, theta: Float[Array, " dim"]) -> Array:
        parts = checked_theta(theta, self.dim).reshape(len(self.by_slot), 1, -1)
        return (self.by_slot * parts).sum(axis=2).ravel()

    def _of_each_slot(self, values: Array, arm_index: ArrayLike) -> Array:
        return values[jnp.arange(len(values)), arm_index]

    @stays_compiled
    def take(self, index: ArrayLike) -> Arm:
        """The slate that has these items, one for each slot."""
        index = jnp.asarray(index, jnp.int32)
        if index.shape != self.by_slot.shape[:1]:
            raise InputError(f"take needs an item for each of {len(self.by_slot)} slots, got shape {index.shape}")
        return Arm(features=self._of_each_slot(self.by_slot, index).ravel(), index=index, valid=jnp.ones((), bool))

    @stays_compiled
    def argmax(self, scores: Float[Array, " items"], key: PRNGKeyArray) -> Arm:
        """Each slot's item of greatest score. The scores may also have the shape (slots, items)."""
        shape = self.by_slot.shape[:2]
        scores = checked_scores(jnp.ravel(scores), math.prod(shape)).reshape(shape)
        index, valid = jax.vmap(greatest)(scores, self.mask, jax.random.split(key, len(scores)))
        return dataclasses.replace(self.take(index), valid=valid.all())

    def around(self, item: Arm, key: PRNGKeyArray) -> Arm:
        order_key, tie_key = keys.pair(key)
        order = keys.gumbel(order_key, (math.prod(self.by_slot.shape[:2]),))
        arm = self.argmax(jnp.where(jnp.arange(len(order)) == item.index, jnp.inf, order), tie_key)
        return dataclasses.replace(arm, valid=jnp.logical_and(arm.valid, item.valid), solved=item.solved)

    def chosen(self, arm: Arm) -> Array:
        return (jnp.arange(self.by_slot.shape[1]) == jnp.asarray(arm.index)[:, None]).ravel()

    def offers(self, arm: Arm) -> Array:
        index = jnp.asarray(arm.index)
        features = self.take(index).features
        matches = jnp.abs(arm.features - features).sum() <= 1e-4 * jnp.abs(features).sum()
        is_item = (index >= 0) & (index < self.by_slot.shape[1])
        if self.mask is not None:
            is_item &= self._of_each_slot(self.mask, index)
        return is_item.all() & matches

    def values(self, theta: Float[Array, " dim"], arm: Arm) -> tuple[Array, Array]:
        scores = self.scores(theta).reshape(self.by_slot.shape[:2])
        tops = scores.max(axis=1, where=self.mask, initial=-jnp.inf)
        own = self._of_each_slot(scores, arm.index)
        behind = jnp.where(ties(own, tops), 0, tops - own).sum()
        return tops.sum(), jnp.where(self.offers(arm), tops.sum() - behind, jnp.nan)
