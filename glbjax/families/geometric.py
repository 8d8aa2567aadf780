"""Trials up to the first success."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.families import samplers
from glbjax.families.base import Family


class Geometric(Family):
    """Rewards in {1, 2, ...} with mean 1 / (1 - exp(z)), for z < 0. Each trial fails with chance exp(z)."""

    self_concordance: ClassVar[float] = math.inf
    half_line: ClassVar[bool] = True

    @property
    def reward_range(self) -> tuple[float, float]:
        return 1.0, math.inf

    def _failures(self, z: Array) -> Array:
        """The mean less 1."""
        return jnp.exp(z) * self.mean(z)

    def log_partition(self, z: Array) -> Array:
        return z + jnp.log(self.mean(z))

    def mean(self, z: Array) -> Array:
        return -1 / jnp.expm1(self._in_domain(z))

    def curvature(self, z: Array) -> Array:
        return self._failures(z) * self.mean(z)

    def concordance(self, z: Array) -> Array:
        return 2 * self.mean(z) - 1

    def residual(self, z: Array, count: Array, total: Array) -> Array:
        return (count - total) + count * self._failures(z)

    def gap(self, best: Array, z: Array) -> Array:
        return -jnp.expm1(z - best) * self._failures(best) * self.mean(z)

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        return 1 + jnp.floor(jnp.log(samplers.uniform(key, jnp.shape(z))) / self._in_domain(z))

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        # The negative binomial is a Poisson count with a gamma rate.
        rate_key, count_key = jax.random.split(key)
        rate = self._failures(z) * samplers.gamma(rate_key, count * jnp.ones(jnp.shape(z)))
        return count + samplers.poisson(count_key, rate)
