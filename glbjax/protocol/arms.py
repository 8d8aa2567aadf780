"""Arm sets. Each can name its best arm under a theta; a finite one also offers its rows."""

import abc
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from glbjax import validation
from glbjax._backend import keys
from glbjax._backend.batching import when
from glbjax._backend.compiling import stays_compiled
from glbjax.errors import InputError, Refusal
from glbjax.families.base import Family
from glbjax.solvers.kernels.scores import leaders, linear_scores, ties
from glbjax.solvers.optimistic import Contest


class Arm(eqx.Module):
    """One action. If `valid` or `solved` is False, the round is counted in `failed_fits`.

    For an action that is not a single arm, `features` and `index` are whatever pytrees of arrays its set gives them.

    Attributes:
        features: Its feature vector, of shape (dim,).
        index: Its row in a finite set, or -1 on the ball.
        valid: False if it was chosen from scores that held a NaN.
        solved: False if it was chosen by a solve that did not converge.
    """

    _: KW_ONLY
    features: Any
    index: Any
    valid: ArrayLike = True
    solved: ArrayLike = True


def checked_theta(theta: Any, dim: int) -> Array:
    """A theta to choose by. If any entry is not finite, all are NaN."""
    if jnp.shape(theta) != (dim,):
        raise InputError(f"best needs a theta of {dim} entries, got shape {jnp.shape(theta)}")
    return lax.stop_gradient(jnp.where(jnp.isfinite(theta).all(), theta, jnp.nan))


def checked_scores(scores: Any, n_rows: int) -> Array:
    scores = jnp.asarray(scores, float)
    if scores.shape != (n_rows,):
        raise InputError(f"argmax needs one score for each of {n_rows} rows, got shape {scores.shape}")
    return lax.stop_gradient(scores)


def greatest(scores: Array, available: Array | None, key: PRNGKeyArray) -> tuple[Array, Array]:
    """The index of the greatest available score, with ties broken at random, and whether none was NaN."""
    top = leaders(scores, available)

    def break_tie() -> Array:
        return (jnp.cumsum(top.tied) <= keys.below(key, top.number)).sum(dtype=jnp.int32)

    return when(top.number > 1, break_tie, top.last), top.valid


class ArmSet(eqx.Module):
    """The actions on offer in one round. A subclass needs `dim`, `finite`, `best`, `random` and `offers`.

    Attributes:
        finite: Whether the arms can be listed, so that `rows`, `take` and `argmax` work.
        dim: The number of features.
    """

    finite: eqx.AbstractClassVar[bool]
    dim: eqx.AbstractVar[int]

    __getattribute__ = object.__getattribute__  # as in `History`

    @abc.abstractmethod
    def best(self, theta: Float[Array, " dim"], key: PRNGKeyArray) -> Arm:
        """The arm with the greatest x·theta. Ties are broken at random.

        Args:
            theta: A parameter, of shape (dim,).
            key: A random key, to break ties.

        Returns:
            An `Arm`.
        """

    @abc.abstractmethod
    def random(self, key: PRNGKeyArray) -> Arm:
        """A uniformly random arm; on the ball, a uniformly random unit vector."""

    @property
    def rows(self) -> Float[Array, "arms dim"]:
        """The features of a finite set."""
        raise Refusal(f"it needs a finite set of arms, and a {type(self).__name__} offers only `best` and `random`")

    @property
    def items(self) -> "ArmSet | None":
        """The finite set that these arms are made from: itself if it is finite, and None if there is none."""
        return self if self.finite else None

    @property
    def restricted(self) -> bool:
        """Whether the set has a mask, so that some of its rows may not be on offer."""
        return False

    @property
    def available(self) -> Bool[Array, " arms"]:
        """Which rows of a finite set are on offer."""
        return jnp.ones(len(self.rows), bool)

    @stays_compiled
    def take(self, index: ArrayLike) -> Arm:
        """The arm in row `index` of a finite set."""
        index = jnp.asarray(index, jnp.int32)
        return Arm(features=self.rows[index], index=index, valid=jnp.ones((), bool))

    def argmax(self, scores: Float[Array, " arms"], key: PRNGKeyArray) -> Arm:
        """The arm of a finite set with the greatest score. Ties are broken at random, and a NaN never wins.

        Args:
            scores: A score for each row, of shape (arms,).
            key: A random key, to break ties.

        Returns:
            An `Arm`.
        """
        return FiniteArms(self.rows, self.available if self.restricted else None).argmax(scores, key)

    @abc.abstractmethod
    def offers(self, arm: Arm) -> Array:
        """Whether the arm is one of the set."""

    def with_items(self, items: "ArmSet") -> "ArmSet":
        """The same actions, made from items that have other features."""
        if not self.finite:
            raise InputError(f"the items of a {type(self).__name__} cannot be scored one by one")
        return items

    def scores(self, theta: Float[Array, " dim"]) -> Float[Array, " arms"]:
        """x·theta for each of the rows."""
        return linear_scores(lax.stop_gradient(self.rows), checked_theta(theta, self.dim))

    def optimistic(self, upper: Callable[[Array], Array], key: PRNGKeyArray) -> Arm:
        """The action that may be the best, given a function that bounds x·theta from above for each of some rows."""
        return self.argmax(upper(self.rows), key)

    @property
    def contest(self) -> Contest | None:
        """What tells a search that a row cannot be in the best action; None if any row may matter."""
        return None

    @property
    def side_information(self) -> dict[str, Array]:
        """What else the round tells of each row, such as its revenue, for `gb.trace` to keep."""
        return {}

    def chosen(self, arm: Arm) -> Bool[Array, " arms"]:
        """Which of the rows an action is made of."""
        return (jnp.arange(len(self.rows))[:, None] == jnp.ravel(arm.index)).any(axis=1)

    def shapes(self) -> tuple[Any, Any]:
        """Those of an action's `features` and `index`."""
        if self.finite:
            return (self.dim,), ()
        arm = jax.eval_shape(lambda: self.random(keys.root(0)))
        return jax.tree.map(lambda leaf: leaf.shape, (arm.features, arm.index))

    def values(self, theta: Float[Array, " dim"], arm: Arm) -> tuple[Array, Array]:
        """The greatest x·theta, and the arm's. The second equals the first for a best arm, and is NaN off the set."""
        top, own = ((one.features * theta).sum() for one in (self.best(theta, keys.root(0)), arm))
        return top, jnp.where(self.offers(arm), jnp.where(ties(own, top), top, own), jnp.nan)

    def draw(self, family: Family, theta: Float[Array, " dim"], arm: Arm, key: PRNGKeyArray) -> Any:
        """The outcome of an action, if theta is true. By default it is one reward of the family."""
        return family.sample(key, arm.features @ theta)

    def worth(self, arm: Arm, outcome: Any) -> Any:
        """What an outcome of an action earns, as one number. By default that is the outcome itself."""
        return outcome

    def regret(self, family: Family, theta: Float[Array, " dim"], arm: Arm) -> Array:
        """The greatest mean worth minus that of an action, if theta is true. It is NaN off the set."""
        return family.gap(*self.values(theta, arm))


class FiniteArms(ArmSet):
    """A finite arm set.

    Args:
        rows: The features, of shape (arms, dim).
        available: Which arms are on offer, as booleans of shape (arms,); by default all. The others keep their rows
            and their indices, but `best`, `argmax` and `random` never give them, and the regret ignores them.
    """

    finite: ClassVar[bool] = True
    _rows: Float[Array, "arms dim"]
    _available: Bool[Array, " arms"] | None

    def __init__(self, rows: Float[ArrayLike, "arms dim"], available: Bool[ArrayLike, " arms"] | None = None) -> None:
        self._rows = jnp.asarray(rows, float)
        if self._rows.ndim != 2:
            raise InputError(f"rows must have 2 dimensions, (arm, feature), got shape {self._rows.shape}")
        self._available = None if available is None else validation.mask("available", available, len(self._rows))

    @property
    def restricted(self) -> bool:
        return self._available is not None

    @property
    def available(self) -> Bool[Array, " arms"]:
        return super().available if self._available is None else self._available

    @property
    def rows(self) -> Float[Array, "arms dim"]:
        return self._rows

    @property  # type: ignore[misc]
    def dim(self) -> int:  # type: ignore[override, misc]
        return self._rows.shape[-1]

    @stays_compiled
    def random(self, key: PRNGKeyArray) -> Arm:
        if self.restricted:
            return self.argmax(jnp.zeros(len(self.rows)), key)
        return self.take(keys.below(key, len(self.rows)))

    @stays_compiled
    def best(self, theta: Float[Array, " dim"], key: PRNGKeyArray) -> Arm:
        return self.argmax(self.scores(theta), key)

    @stays_compiled
    def argmax(self, scores: Float[Array, " arms"], key: PRNGKeyArray) -> Arm:
        index, valid = greatest(checked_scores(scores, len(self.rows)), self._available, key)
        return Arm(features=self.rows[index], index=index, valid=valid)

    def offers(self, arm: Arm) -> Array:
        index = jnp.asarray(arm.index)
        row = self.rows[index]
        matches = jnp.abs(arm.features - row).sum() <= 1e-4 * jnp.abs(row).sum()
        return (index >= 0) & (index < len(self.rows)) & matches & self._is_available(index)

    def _is_available(self, index: Array) -> ArrayLike:
        return True if self._available is None else self._available[index]

    def values(self, theta: Float[Array, " dim"], arm: Arm) -> tuple[Array, Array]:
        scores = self.rows @ theta
        top = scores.max(where=self._available, initial=-jnp.inf)
        own = scores[arm.index]
        own = jnp.where(ties(own, top), top, own)
        return top, jnp.where(self.offers(arm), own, jnp.nan)


class Ball(ArmSet):
    """The unit ball as an arm set: every vector whose norm is at most 1.

    Args:
        dim: The number of features.
    """

    finite: ClassVar[bool] = False
    dim: int = eqx.field(static=True)  # type: ignore[assignment]

    @property
    def rows(self) -> Float[Array, "arms dim"]:
        raise Refusal("it needs a finite set of arms, and the unit ball offers only `best` and `random`")

    def along(self, direction: Array, valid: ArrayLike = True) -> Arm:
        """The unit vector in a direction."""
        direction = direction / jnp.abs(direction).max()
        features = direction / jnp.linalg.norm(direction)
        return Arm(features=features, index=jnp.full((), -1, jnp.int32), valid=jnp.asarray(valid))

    def _any_direction(self, key: PRNGKeyArray) -> Array:
        return keys.normal(key, (self.dim,))

    @stays_compiled
    def random(self, key: PRNGKeyArray) -> Arm:
        return self.along(self._any_direction(key))

    @stays_compiled
    def best(self, theta: Float[Array, " dim"], key: PRNGKeyArray) -> Arm:
        finite = jnp.isfinite(theta).all()
        aimless = ~finite | (theta == 0).all()
        return self.along(when(aimless, lambda: self._any_direction(key), theta), finite)

    def offers(self, arm: Arm) -> Array:
        return jnp.linalg.norm(arm.features) <= 1 + 1e-5

    def values(self, theta: Float[Array, " dim"], arm: Arm) -> tuple[Array, Array]:
        top = jnp.linalg.norm(theta)
        own = jnp.minimum(arm.features @ theta, top)
        return top, jnp.where(self.offers(arm), own, jnp.nan)
