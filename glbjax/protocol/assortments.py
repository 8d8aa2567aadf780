"""Assortments: a few items are offered, and the user takes one of them or none."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from glbjax import validation
from glbjax._backend import arithmetic, keys
from glbjax._backend.compiling import stays_compiled
from glbjax.errors import InputError
from glbjax.families.base import Family
from glbjax.families.multinomial import Multinomial
from glbjax.protocol import fields
from glbjax.protocol.actions import shortfall
from glbjax.protocol.arms import Arm, ArmSet, FiniteArms, checked_scores
from glbjax.protocol.choices import Choice
from glbjax.protocol.lists import MOST_PLACES
from glbjax.protocol.subsets import Places, Subsets

if TYPE_CHECKING:
    from glbjax.protocol.problem import Problem


def checked_revenues(revenues: Any) -> Any:
    """One positive number, or an array of numbers that are not negative."""
    if not isinstance(revenues, list | tuple) and np.ndim(revenues) == 0:
        return validation.real("revenues", revenues, minimum=0, strict=True)
    revenues = validation.array("revenues", revenues, ("entry",))
    if not validation.is_traced(revenues) and revenues.min() < 0:
        raise InputError(f"revenues must be at least 0, got {revenues.min():g}")
    return revenues


class Assortment(Choice):
    """A round offers at most `size` items. It extends `Choice` for the likelihood of what is taken.

    Args:
        size: The most items on offer.
        revenues: What an item earns if it is taken: one number, or one for each item. It is None if each round has its
            own.
        outside: The weight of taking none, beside exp(x·theta) for each item on offer.
    """

    name: ClassVar[str] = "assortments"
    size: int = fields.size("size", MOST_PLACES)
    revenues: Any = eqx.field(
        default=1.0, converter=lambda given: None if given is None else checked_revenues(given), kw_only=True
    )
    outside: float = fields.positive("outside", 1.0)

    @property
    def n_alternatives(self) -> int:
        return self.size

    @property
    def model(self) -> Multinomial:
        return Multinomial(jnp.asarray(self.outside, float), spread=min(self.size, 2))

    def over(self, items: ArmSet, revenues: Any = None) -> AssortmentSet:
        """The assortments of these items. `revenues` are the round's own, if it has any."""
        revenues = jnp.asarray(self.revenues if revenues is None else revenues, float)
        if revenues.shape not in ((), items.rows.shape[:1]):
            raise InputError(f"there are {len(items.rows):,} items, but {revenues.size:,} revenues")
        return AssortmentSet(items, self, revenues)

    def example(self, problem: Problem) -> ArmSet:
        return self.over(FiniteArms(jnp.ones((2, problem.dim))), jnp.ones(2))

    def posed(self, problem: Problem) -> Problem:
        if self.revenues is None and problem.arms is not None and problem.arms.finite:
            problem = dataclasses.replace(problem, arms=None)  # the set changes with its revenues
        return super().posed(problem)

    def working_room(self, n_items: int) -> int:
        return n_items**2


class AssortmentSet(Subsets):
    """The assortments of one round. It extends `Subsets` to share the choice of the items with lists.

    Attributes:
        revenues: Of shape (items,), or one number for them all.
    """

    kind: Assortment
    revenues: Array

    def __init__(self, items: ArmSet, kind: Assortment, revenues: Array) -> None:
        self._items = items
        self.kind = kind
        self.revenues = revenues

    @property
    def size(self) -> int:
        return self.kind.size

    @property
    def side_information(self) -> dict[str, Array]:
        return {"revenues": jnp.broadcast_to(self.revenues, len(self.rows))}

    @property
    def contest(self) -> Places:
        return Places(jnp.where(self.available, self.revenues, -jnp.inf), jnp.int32(self.size))

    def revenues_of(self, arm: Arm) -> Array:
        """What each place of an arm earns if it is taken."""
        return self.revenues if self.revenues.ndim == 0 else self.revenues[arm.index]

    def _mean(self, scores: Array, arm: Arm) -> Array:
        """An arm's mean revenue, if the items have these utilities."""
        utilities = jnp.where(self.kind.is_offered(arm), scores[arm.index], -jnp.inf)
        return (self.kind.model.mean(utilities) * self.revenues_of(arm)).sum()

    @stays_compiled
    def argmax(self, scores: Float[Array, " items"], key: PRNGKeyArray) -> Arm:
        """The assortment of greatest mean revenue, if the items have these utilities.

        Some assortment earns more than y exactly if the one with the greatest terms exp(utility)·(revenue - y) does. So
        y rises to what that one earns, until it earns no more. An item of overwhelming utility earns its own revenue
        but for rounding. So the search looks just above y, where that item has no term, and ends just below.
        """
        if self.revenues.ndim == 0:
            return self._top(scores, key, self.available)
        scores = checked_scores(scores, len(self.rows))
        info = jnp.finfo(scores.dtype)
        rounding = 4 * (self.size + 4) * info.eps
        scores = jnp.minimum(scores, info.max)
        first_terms = scores + jnp.log(self.revenues)

        def leading(level: Array) -> Arm:
            is_dearer = self.revenues > level
            terms = first_terms + arithmetic.log1p(jnp.where(is_dearer, -level / self.revenues, 0))
            return self._top(terms, key, self.available & is_dearer)

        def improve(search: tuple[Array, Array]) -> tuple[Array, Array]:
            earned, _ = search
            level = earned * (1 + rounding)
            new = self._mean(scores, leading(level))
            return jnp.where(new > level, new, earned), new > level

        earned, _ = lax.while_loop(lambda search: search[1], improve, (jnp.zeros((), scores.dtype), jnp.ones((), bool)))
        return leading(earned * (1 - rounding))

    def draw(self, family: Family, theta: Float[Array, " dim"], arm: Arm, key: PRNGKeyArray) -> Array:
        return self.kind.model.sample(key, self.kind.utilities(arm, theta))

    def worth(self, arm: Arm, outcome: Array) -> Array:
        return (outcome * self.revenues_of(arm)).sum()

    def regret(self, family: Family, theta: Float[Array, " dim"], arm: Arm) -> Array:
        scores = self.scores(theta)
        top = self._mean(scores, self.argmax(scores, keys.root(0)))
        return jnp.where(self.offers(arm), shortfall(top, self._mean(scores, arm), top), jnp.nan)
