"""The other families that are defined for every z: normal rewards, counts, shares, and probit clicks."""

import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax._backend import keys
from glbjax.families import samplers
from glbjax.families.base import Family, exp_change


class Gaussian(Family):
    """Normal rewards with mean z and standard deviation `sigma`.

    Args:
        sigma: The standard deviation of a reward.
    """

    sigma: float
    self_concordance: ClassVar[float] = 0.0
    higher_concordance: ClassVar[float | None] = 0.0

    def __init__(self, sigma: float = 1.0) -> None:
        self.sigma = validation.real("sigma", sigma, minimum=0, strict=True)

    @property
    def dispersion(self) -> ArrayLike:
        return self.sigma**2

    @property
    def subgaussian_scale(self) -> float:
        return self.sigma

    def log_partition(self, z: Array) -> Array:
        return jnp.square(z) / 2

    def mean(self, z: Array) -> Array:
        return jnp.asarray(z)

    def inverse_mean(self, mean: Array) -> Array:
        return mean

    def curvature(self, z: Array) -> Array:
        return jnp.ones_like(z)

    def loss_change(self, z: Array, move: Array, count: Array, total: Array) -> Array:
        return (count * z - total + count * move / 2) * move

    def largest_curvature(self, bound: Array) -> Array:
        return jnp.ones_like(bound)

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        return z + self.sigma * keys.normal(key, jnp.shape(z))

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        return count * z + jnp.sqrt(count) * self.sample(key, jnp.zeros_like(z))


class Poisson(Family):
    """Counts with mean exp(z), for z up to 25."""

    higher_concordance: ClassVar[float | None] = 1.0
    largest_natural: ClassVar[float] = 25.0
    curved_range: ClassVar[tuple[float, float]] = (-16.0, math.inf)

    @property
    def reward_range(self) -> tuple[float, float]:
        return 0.0, math.inf

    def log_partition(self, z: Array) -> Array:
        return jnp.exp(z)

    def mean(self, z: Array) -> Array:
        return jnp.exp(z)

    def inverse_mean(self, mean: Array) -> Array:
        return jnp.log(mean)

    def curvature(self, z: Array) -> Array:
        return jnp.exp(z)

    def loss_change(self, z: Array, move: Array, count: Array, total: Array) -> Array:
        return count * exp_change(z, move) - total * move

    def largest_curvature(self, bound: Array) -> Array:
        return jnp.exp(bound)

    def gap(self, best: Array, z: Array) -> Array:
        return -jnp.exp(best) * jnp.expm1(z - best)

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        return self.sample_sum(key, z, jnp.ones(()))

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        valid = z <= self.largest_natural + 1e-3  # room for rounding in x·theta
        return samplers.poisson(key, jnp.where(valid, count * jnp.exp(z), jnp.nan))


# psi(z) - z/2 = Σ B(2k)·z^2k / (2k·(2k)!), with B the Bernoulli numbers. The closed forms cancel for |z| < 1.
_NUMBERS = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)
_POWERS = 2 * np.arange(1, len(_NUMBERS) + 1)
_TERMS = np.array([number / (n * math.factorial(n)) for number, n in zip(_NUMBERS, _POWERS.tolist(), strict=True)])


def _series(coefficients: np.ndarray, z: Array) -> Array:
    """Σ coefficient·z^2k, from k = 0. It is used for |z| < 1 only, and is kept finite elsewhere."""
    square = jnp.minimum(z**2, 1)
    total = jnp.zeros_like(z)
    for coefficient in coefficients[::-1].tolist():
        total = total * square + coefficient
    return total


def _far(z: Array) -> Array:
    """|z|, raised to at least 1. The closed forms are used only from there on, and this keeps them finite."""
    return jnp.maximum(jnp.abs(z), 1)


class ContinuousBernoulli(Family):
    """Rewards in [0, 1] with density proportional to exp(y·z)."""

    @property
    def reward_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def log_partition(self, z: Array) -> Array:
        closed = jnp.maximum(z, 0) + jnp.log(-jnp.expm1(-_far(z)) / _far(z))
        return jnp.where(jnp.abs(z) < 1, z / 2 + z**2 * _series(_TERMS, z), closed)

    def mean(self, z: Array) -> Array:
        edge = 1 / _far(z) - jnp.exp(-_far(z)) / -jnp.expm1(-_far(z))
        return jnp.where(jnp.abs(z) < 1, 0.5 + z * _series(_TERMS * _POWERS, z), jnp.where(z > 0, 1 - edge, edge))

    def curvature(self, z: Array) -> Array:
        closed = 1 / _far(z) ** 2 - jnp.exp(-_far(z)) / jnp.expm1(-_far(z)) ** 2
        return jnp.where(jnp.abs(z) < 1, _series(_TERMS * _POWERS * (_POWERS - 1), z), closed)

    def largest_curvature(self, bound: Array) -> Array:
        return jnp.full_like(bound, 1 / 12)

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        # The inverse of the distribution function at -|z|, mirrored where z > 0.
        u = jnp.minimum(keys.uniform(key, jnp.shape(z), z > 0), 1 - 2.0**-24)
        low = -jnp.maximum(jnp.abs(z), 1e-20)
        edge = jnp.minimum(jnp.log1p(u * jnp.expm1(low)) / low, 1)
        return jnp.where(z > 0, 1 - edge, edge)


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
        rare = keys.uniform(key, jnp.shape(z), z > 0) < _rarer(z)
        return jnp.where(jnp.isnan(z), jnp.nan, (rare != (z > 0)).astype(float))

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        return samplers.binomial(key, count, _rarer(z), z > 0)
