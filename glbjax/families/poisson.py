"""Counts."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.families import samplers
from glbjax.families.base import Family, exp_change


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
