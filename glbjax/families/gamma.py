"""Positive amounts whose spread is proportional to their mean."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax.families import samplers
from glbjax.families.base import Family


class Reciprocal(Family):
    """psi(z) = -log(-z). It is a shared base, since its families differ only in their draws."""

    self_concordance: ClassVar[float] = math.inf
    half_line: ClassVar[bool] = True

    @property
    def reward_range(self) -> tuple[float, float]:
        return 0.0, math.inf

    def log_partition(self, z: Array) -> Array:
        return -jnp.log(-self._in_domain(z))

    def mean(self, z: Array) -> Array:
        return -1 / self._in_domain(z)

    def curvature(self, z: Array) -> Array:
        return self.mean(z) ** 2

    def concordance(self, z: Array) -> Array:
        return 2 * self.mean(z)


class Gamma(Reciprocal):
    """Gamma rewards with mean -1/z, for z < 0, and the given `shape`.

    It extends `Reciprocal` to share the formulas of psi with `Exponential`.

    Args:
        shape: The shape parameter. The variance is mean² / shape.
    """

    shape: float

    def __init__(self, shape: float) -> None:
        self.shape = validation.real("shape", shape, minimum=1e-3, maximum=1e8)

    @property
    def dispersion(self) -> ArrayLike:
        return 1 / self.shape

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        return self.sample_sum(key, z, jnp.ones(()))

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        return self.mean(z) / self.shape * samplers.gamma(key, count * self.shape * jnp.ones(jnp.shape(z)))
