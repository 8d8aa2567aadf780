"""What the families with a logistic mean share."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from glbjax.batching import settled
from glbjax.compiling import keeps_barriers
from glbjax.families.base import Family, exp_change


def rarer(z: Array) -> Array:
    """The probability of the rarer outcome. Working from it keeps both tails accurate."""
    odds = jnp.exp(-jnp.abs(z))
    return odds / (1 + odds)


def _residual(z: Array, rare: Array, trials: Array, total: Array) -> Array:
    high = (z > 0).astype(z.dtype)
    return (high * trials - total) + (1 - 2 * high) * (trials * rare)


class Logistic(Family):
    """psi(z) = n·log(1 + exp(z)), for n trials."""

    _curved: ClassVar[tuple[float, float]] = (-16.0, 16.0)

    @property
    def _trials(self) -> int:
        return 1

    @property
    def reward_range(self) -> tuple[float, float]:
        return 0.0, float(self._trials)

    def log_partition(self, z: Array) -> Array:
        return self._trials * jax.nn.softplus(z)

    def mean(self, z: Array) -> Array:
        return self._trials * jax.nn.sigmoid(z)

    def _natural(self, mean: Array) -> Array:
        return jnp.log(mean) - jnp.log(self._trials - mean)

    def curvature(self, z: Array) -> Array:
        return self._trials * rarer(z) * (1 - rarer(z))

    def residual(self, z: Array, count: Array, total: Array) -> Array:
        return _residual(z, rarer(z), count * self._trials, total)

    def _slopes(self, z: Array, count: Array, total: Array) -> tuple[Array, Array]:
        if (type(self).residual, type(self).curvature) != (Logistic.residual, Logistic.curvature):
            return super()._slopes(z, count, total)
        rare, count = settled(rarer(z)), count * self._trials
        return _residual(z, rare, count, total), count * (rare * (1 - rare))

    def loss_change(self, z: Array, move: Array, count: Array, total: Array) -> Array:
        # Mirrored so that a click is the rarer outcome. Past z = 40, psi is z itself.
        high, count = (z > 0).astype(z.dtype), count * self._trials
        low, move, clicks = -jnp.abs(z), (1 - 2 * high) * move, high * count + (1 - 2 * high) * total
        curved = jnp.minimum(move, 40 - low)
        growth = (1 - rarer(z)) * exp_change(low, curved)
        growth = settled(growth) if keeps_barriers.value else growth  # its loop would rule out `jax.grad`
        return count * (jnp.log1p(growth) + (move - curved)) - clicks * move

    def largest_curvature(self, bound: Array) -> Array:
        return jnp.full_like(bound, self._trials / 4)

    def gap(self, best: Array, z: Array) -> Array:
        return -self._trials * jax.nn.sigmoid(best) * jax.nn.sigmoid(-z) * jnp.expm1(z - best)
