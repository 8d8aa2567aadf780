"""Arm sets. Each offers a linear oracle; a finite one also offers its rows."""

import abc
from dataclasses import KW_ONLY

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from glbjax._backend import keys
from glbjax._backend.barriers import settled
from glbjax._backend.batching import over_seeds, when
from glbjax.errors import InputError, Refusal
from glbjax.solvers.kernels.linalg import UNROLL_LIMIT


class Arm(eqx.Module):
    """One choice.

    Attributes:
        features: Its feature vector.
        index: Its row in a finite set, or -1 on the ball.
        valid: False if it was chosen from scores that held a NaN. The runner counts that as a failed fit.
    """

    _: KW_ONLY
    features: Float[Array, " dim"]
    index: ArrayLike
    valid: ArrayLike = True


class ArmSet(eqx.Module):
    """The arms on offer in one round."""

    @abc.abstractmethod
    def best(self, theta: Float[Array, " dim"], key: PRNGKeyArray) -> Arm:
        """The arm with the greatest x·theta. Ties are broken at random."""

    @abc.abstractmethod
    def random(self, key: PRNGKeyArray) -> Arm:
        """A uniformly random arm; on the ball, a uniformly random unit vector."""

    @property
    @abc.abstractmethod
    def rows(self) -> Float[Array, "arms dim"]:
        """The features of a finite set."""

    def take(self, index: ArrayLike) -> Arm:
        """The arm in row `index` of a finite set."""
        index = jnp.asarray(index, jnp.int32)
        return Arm(features=self.rows[index], index=index, valid=jnp.ones((), bool))

    @abc.abstractmethod
    def argmax(self, scores: Float[Array, " arms"], key: PRNGKeyArray) -> Arm:
        """The arm of a finite set with the greatest score. Ties are broken at random, and a NaN never wins."""

    @abc.abstractmethod
    def _values(self, theta: Array, arm: Arm) -> tuple[Array, Array]:
        """The greatest x·theta, and the arm's. They are equal for a best arm, and NaN for an arm not on offer."""


def _tied(scores: Array, top: Array) -> Array:
    """Which scores equal `top` but for rounding, which would otherwise favour some of the equal arms."""
    return (scores == top) | (top - scores < 2 * jnp.finfo(scores.dtype).eps * jnp.abs(top))


@over_seeds
def _scores(rows: Array, theta: Array) -> Array:
    """x·theta for each of one seed's rows."""
    if len(rows) == 1 and theta.shape[1] <= UNROLL_LIMIT:
        return (rows[0, ..., None] * settled(theta.T)).sum(axis=1).T
    return jnp.matvec(rows, theta)


@over_seeds
def _leaders(scores: Array) -> tuple[Array, Array, Array, Array]:
    """Which of one seed's scores are the greatest, how many are, the last of them, and whether none is NaN."""
    scores = settled(scores.T)
    missing = jnp.isnan(scores)
    scores = jnp.where(missing, -jnp.inf, scores)
    tied = _tied(scores, scores.max(axis=0))
    last = jnp.where(tied, jnp.arange(len(scores), dtype=jnp.int32)[:, None], 0).max(axis=0)
    return tied.T, tied.sum(axis=0, dtype=jnp.int32), last, ~missing.any(axis=0)


class FiniteArms(ArmSet):
    """A finite arm set, given by its `rows` of shape (arms, dim)."""

    _rows: Float[Array, "arms dim"]

    def __init__(self, rows: Float[ArrayLike, "arms dim"]) -> None:
        self._rows = jnp.asarray(rows, float)
        if self._rows.ndim != 2:
            raise InputError(f"rows must have 2 dimensions, (arm, feature), got shape {self._rows.shape}")

    @property
    def rows(self) -> Float[Array, "arms dim"]:
        return self._rows

    def random(self, key: PRNGKeyArray) -> Arm:
        return self.take(keys.below(key, len(self.rows)))

    def best(self, theta: Float[Array, " dim"], key: PRNGKeyArray) -> Arm:
        if jnp.shape(theta) != self.rows.shape[1:]:
            raise InputError(f"best needs a theta of {self.rows.shape[1]} entries, got shape {jnp.shape(theta)}")
        theta = jnp.where(jnp.isfinite(theta).all(), theta, jnp.nan)
        return self.argmax(_scores(*jax.lax.stop_gradient((self.rows, theta))), key)

    def argmax(self, scores: Float[Array, " arms"], key: PRNGKeyArray) -> Arm:
        scores = jnp.asarray(scores, float)
        if scores.shape != self.rows.shape[:1]:
            raise InputError(f"argmax needs one score for each of {len(self.rows)} arms, got shape {scores.shape}")
        tied, n_tied, last, valid = _leaders(jax.lax.stop_gradient(scores))

        def break_tie() -> Array:
            return (jnp.cumsum(tied) <= keys.below(key, n_tied)).sum(dtype=jnp.int32)

        index = when(n_tied > 1, break_tie, last)
        return Arm(features=self.rows[index], index=index, valid=valid)

    def _values(self, theta: Array, arm: Arm) -> tuple[Array, Array]:
        scores = self.rows @ theta
        top, own = scores.max(), scores[arm.index]
        row = self.rows[arm.index]
        offered = (jnp.asarray(arm.index) >= 0) & (jnp.asarray(arm.index) < len(scores))
        offered &= jnp.abs(arm.features - row).sum() <= 1e-4 * jnp.abs(row).sum()
        return top, jnp.where(offered, jnp.where(_tied(own, top), top, own), jnp.nan)


class Ball(ArmSet):
    """Every vector of norm at most 1."""

    dim: int = eqx.field(static=True)

    @property
    def rows(self) -> Float[Array, "arms dim"]:
        raise Refusal("it needs a finite set of arms, and the unit ball offers only `best` and `random`")

    def argmax(self, scores: Float[Array, " arms"], key: PRNGKeyArray) -> Arm:
        return FiniteArms(self.rows).argmax(scores, key)

    def along(self, direction: Array, valid: ArrayLike = True) -> Arm:
        """The unit vector in a direction."""
        direction = direction / jnp.abs(direction).max()
        features = direction / jnp.linalg.norm(direction)
        return Arm(features=features, index=jnp.full((), -1, jnp.int32), valid=jnp.asarray(valid))

    def random(self, key: PRNGKeyArray) -> Arm:
        return self.along(jax.random.normal(keys.fast(key), (self.dim,)))

    def best(self, theta: Float[Array, " dim"], key: PRNGKeyArray) -> Arm:
        finite = jnp.isfinite(theta).all()
        aimless = ~finite | (theta == 0).all()
        return self.along(when(aimless, lambda: jax.random.normal(keys.fast(key), (self.dim,)), theta), finite)

    def _values(self, theta: Array, arm: Arm) -> tuple[Array, Array]:
        top = jnp.linalg.norm(theta)
        offered = jnp.linalg.norm(arm.features) <= 1 + 1e-5
        return top, jnp.where(offered, jnp.minimum(arm.features @ theta, top), jnp.nan)
