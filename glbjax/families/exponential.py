"""Waiting times."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.families import samplers
from glbjax.families.gamma import Reciprocal


class Exponential(Reciprocal):
    """Exponential rewards with mean -1/z, for z < 0.

    It extends `Reciprocal` to share the formulas of psi with `Gamma`.
    """

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        return self.mean(z) * jnp.abs(jnp.log(samplers.uniform(key, jnp.shape(z))))

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        return self.mean(z) * samplers.gamma(key, count * jnp.ones(jnp.shape(z)))
