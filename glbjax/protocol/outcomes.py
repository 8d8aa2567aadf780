"""Arms with several outcomes, each of which has its own part of theta and its own revenue."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from glbjax._backend.compiling import stays_compiled
from glbjax.errors import InputError
from glbjax.families.base import Family
from glbjax.families.multinomial import Multinomial
from glbjax.protocol.actions import Combinations, shortfall
from glbjax.protocol.arms import Arm, ArmSet, FiniteArms, checked_scores, checked_theta
from glbjax.protocol.assortments import checked_revenues
from glbjax.protocol.choices import Choice

if TYPE_CHECKING:
    from glbjax.protocol.problem import Problem


def _one_for_each(revenues: Any) -> Any:
    revenues = checked_revenues(revenues)
    if np.ndim(revenues) != 1:
        raise InputError(f"revenues must have an entry for each outcome, got the one number {revenues}")
    return revenues


class MultiOutcome(Choice):
    """A round pulls one arm, which has one of several outcomes or none. It extends `Choice` for their likelihood.

    theta has a part for each outcome, one after another. Outcome j has the weight exp(x·part j), and none has 1.

    Args:
        revenues: What each outcome earns.
    """

    name: ClassVar[str] = "outcomes"
    revenues: Any = eqx.field(converter=_one_for_each, kw_only=True)

    @property
    def n_alternatives(self) -> int:
        return np.shape(self.revenues)[0]

    @property
    def model(self) -> Multinomial:
        return Multinomial(jnp.ones(()), spread=math.sqrt(min(self.n_alternatives, 2)))

    def over(self, items: ArmSet) -> OutcomeSet:
        if not items.finite:
            raise InputError("outcomes need a finite set of single arms")
        return OutcomeSet(items, self)

    def example(self, problem: Problem) -> ArmSet:
        return self.over(FiniteArms(jnp.ones((2, problem.dim // self.n_alternatives))))

    def posed(self, problem: Problem) -> Problem:
        parts = self.n_alternatives
        return dataclasses.replace(super().posed(problem), dim=parts * problem.dim, rank=parts * problem.rank)

    def spread_out(self, x: Float[Array, "*arms part"]) -> Float[Array, "*arms outcomes dim"]:
        """An arm's alternatives. Row j has x in part j, and 0 elsewhere."""
        rows = jnp.eye(self.n_alternatives)[:, :, None] * x[..., None, None, :]
        return rows.reshape(*rows.shape[:-2], -1)


class _Boxes(NamedTuple):
    """Each utility lies within its own bounds. Those come as one array: all the upper ones, then minus the lower."""

    model: Multinomial
    revenues: Array
    available: Array

    def greatest_means(self, bounds: Array) -> Float[Array, " arms"]:
        """Raising the utility of a cheap outcome lowers the mean.

        So at an arm's greatest mean, the outcomes from some revenue up are at their upper bounds, and the others at
        their lower bounds.
        """
        highs, lows = jnp.minimum(bounds, jnp.finfo(bounds.dtype).max).reshape(2, -1, 1, len(self.revenues))
        corners = jnp.where(self.revenues >= self.revenues[:, None], highs, -lows)
        return (self.model.mean(corners) * self.revenues).sum(axis=2).max(axis=1)

    def matters(self, lower: Array, upper: Array) -> Array:
        """The rows of the arms that may be the best, while there are several."""
        surely = self.greatest_means(lower).max(where=self.available, initial=0)
        may_win = self.available & (shortfall(surely, self.greatest_means(upper), surely) == 0)
        return jnp.tile(jnp.repeat(may_win & (may_win.sum() > 1), len(self.revenues)), 2)


class OutcomeSet(Combinations):
    """The arms of one round. Its items are the outcomes of each arm in turn, so `rows` has arms·outcomes of them.

    An arm has `features` of shape (outcomes, dim), and its row of `arms` as its `index`.

    Attributes:
        arms: The single arms.
    """

    arms: ArmSet
    kind: MultiOutcome

    def __init__(self, arms: ArmSet, kind: MultiOutcome) -> None:
        self.arms = arms
        self.kind = kind

    @property  # type: ignore[misc]
    def dim(self) -> int:  # type: ignore[override, misc]
        return self.kind.n_alternatives * self.arms.dim

    @property
    def items(self) -> ArmSet:
        rows = self.kind.spread_out(self.arms.rows).reshape(-1, self.dim)
        available = jnp.repeat(self.arms.available, self.kind.n_alternatives)
        return FiniteArms(rows, available if self.arms.restricted else None)

    def scores(self, theta: Float[Array, " dim"]) -> Array:
        parts = checked_theta(theta, self.dim).reshape(self.kind.n_alternatives, -1)
        return (self.arms.rows[:, None] * parts).sum(axis=2).ravel()

    def of(self, arm: Arm) -> Arm:
        """The action that pulls one of `arms`."""
        return dataclasses.replace(arm, features=self.kind.spread_out(arm.features))

    def _by_arm(self, scores: Array) -> Float[Array, "arms outcomes"]:
        shape = (len(self.arms.rows), self.kind.n_alternatives)
        scores = checked_scores(jnp.ravel(scores), math.prod(shape))
        return jnp.minimum(scores, jnp.finfo(scores.dtype).max).reshape(shape)

    def _means(self, utilities: Array) -> Array:
        return (self.kind.model.mean(utilities) * self.kind.revenues).sum(axis=-1)

    @stays_compiled
    def take(self, index: ArrayLike) -> Arm:
        return self.of(self.arms.take(index))

    def around(self, item: Arm, key: PRNGKeyArray) -> Arm:
        arm = self.take(item.index // self.kind.n_alternatives)
        return dataclasses.replace(arm, valid=item.valid, solved=item.solved)

    @stays_compiled
    def argmax(self, scores: Float[Array, " items"], key: PRNGKeyArray) -> Arm:
        """The arm of greatest mean revenue under these utilities, which may also have the shape (arms, outcomes)."""
        return self.of(self.arms.argmax(self._means(self._by_arm(scores)), key))

    @property
    def contest(self) -> _Boxes:
        return _Boxes(self.kind.model, jnp.asarray(self.kind.revenues), self.arms.available)

    def optimistic(self, upper: Callable[[Array], Array], key: PRNGKeyArray) -> Arm:
        """The arm whose mean revenue can be the greatest, if each utility lies within its own bounds."""
        bounds = upper(jnp.concatenate([self.rows, -self.rows]))
        return self.of(self.arms.argmax(self.contest.greatest_means(bounds), key))

    def chosen(self, arm: Arm) -> Array:
        return self.arms.chosen(arm)

    def offers(self, arm: Arm) -> Array:
        single = self.arms.take(arm.index)
        rows = self.of(single).features
        return self.arms.offers(single) & (jnp.abs(arm.features - rows).sum() <= 1e-4 * jnp.abs(rows).sum())

    def draw(self, family: Family, theta: Float[Array, " dim"], arm: Arm, key: PRNGKeyArray) -> Array:
        return self.kind.model.sample(key, self.kind.utilities(arm, theta))

    def worth(self, arm: Arm, outcome: Array) -> Array:
        return (outcome * self.kind.revenues).sum()

    def regret(self, family: Family, theta: Float[Array, " dim"], arm: Arm) -> Array:
        means = self._means(self._by_arm(self.scores(theta)))
        top = means.max(where=self.arms.available, initial=-jnp.inf)
        return jnp.where(self.offers(arm), shortfall(top, means[arm.index], top), jnp.nan)
