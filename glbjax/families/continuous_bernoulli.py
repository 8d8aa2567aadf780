"""The family on [0, 1] that meets every assumption of Liu (2023)."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from glbjax.families import samplers
from glbjax.families.base import Family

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
        u = jnp.minimum(samplers.uniform(key, jnp.shape(z), z > 0), 1 - 2.0**-24)
        low = -jnp.maximum(jnp.abs(z), 1e-20)
        edge = jnp.minimum(jnp.log1p(u * jnp.expm1(low)) / low, 1)
        return jnp.where(z > 0, 1 - edge, edge)
