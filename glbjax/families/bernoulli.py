"""Clicks."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.families import samplers
from glbjax.families.logistic import Logistic, rarer


class Bernoulli(Logistic):
    """Rewards in {0, 1} with mean 1 / (1 + exp(-z))."""

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        # One key gives rewards that rise with z, which is what pairs the runs of two policies.
        rare = samplers.uniform(key, jnp.shape(z), z > 0) < rarer(z)
        return jnp.where(jnp.isnan(z), jnp.nan, (rare != (z > 0)).astype(float))

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        return samplers.binomial(key, count, rarer(z), z > 0)
