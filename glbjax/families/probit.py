"""Clicks whose chance follows the normal distribution function."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jax.scipy.special import erfc
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax.families import samplers
from glbjax.families.base import Family

_PEAK = 1 / math.sqrt(2 * math.pi)


def _rarer(z: Array) -> Array:
    """The probability of the rarer outcome. Working from it keeps both tails accurate."""
    return erfc(jnp.where(z > 0, z, -z) / math.sqrt(2)) / 2


class Probit(Family):
    """Rewards in {0, 1} with mean Phi(z), learned by quasi-likelihood.

    The loss has psi(z) = z·Phi(z) + phi(z), so its mean is right. Its dispersion is √(π/8), rounded up. That is the
    least at which the likelihood-ratio sets keep their guarantee.
    """

    self_concordance: ClassVar[float] = math.inf

    @property
    def dispersion(self) -> ArrayLike:
        return 0.6267

    @property
    def reward_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def log_partition(self, z: Array) -> Array:
        return z * self.mean(z) + self.curvature(z)

    def mean(self, z: Array) -> Array:
        return jnp.where(z > 0, 1 - _rarer(z), _rarer(z))

    def curvature(self, z: Array) -> Array:
        return _PEAK * jnp.exp(-jnp.square(z) / 2)

    def variance(self, z: Array) -> Array:
        """That of a reward. It is at most g·psi''(z)."""
        return _rarer(z) * (1 - _rarer(z))

    def concordance(self, z: Array) -> Array:
        return jnp.abs(z)

    def concordance_within(self, bound: ArrayLike) -> ArrayLike:
        return bound

    def largest_curvature(self, bound: Array) -> Array:
        return jnp.full_like(bound, _PEAK)

    def residual(self, z: Array, count: Array, total: Array) -> Array:
        return jnp.where(z > 0, (count - total) - count * _rarer(z), count * _rarer(z) - total)

    def loss_change(self, z: Array, move: Array, count: Array, total: Array) -> Array:
        # Mirrored so that a click is the rarer outcome, where psi is small and nothing cancels.
        sign = jnp.where(z > 0, -1, 1)
        return super().loss_change(sign * z, sign * move, count, jnp.where(z > 0, count - total, total))

    def gap(self, best: Array, z: Array) -> Array:
        return jnp.where(z > 0, super().gap(-z, -best), super().gap(best, z))

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        rare = samplers.uniform(key, jnp.shape(z), z > 0) < _rarer(z)
        return jnp.where(jnp.isnan(z), jnp.nan, (rare != (z > 0)).astype(float))

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        return samplers.binomial(key, count, _rarer(z), z > 0)
