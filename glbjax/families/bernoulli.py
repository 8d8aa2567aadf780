"""Clicks."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.families import samplers
from glbjax.families.logistic import Logistic, rarer


class Bernoulli(Logistic):
    """Rewards in {0, 1} with mean 1 / (1 + exp(-z)).

    It extends `Logistic` to share the formulas of psi with the other families that have this mean.
    """

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        # One key gives rewards that rise with z, which is what pairs the runs of two policies.
        rare = samplers.uniform(key, jnp.shape(z), z > 0) < rarer(z)
        undefined = jnp.isnan(z)
        click = rare != (z > 0)  # above 0, the rarer outcome is no click
        return jnp.where(undefined, jnp.nan, click.astype(float))

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        return samplers.binomial(key, count, rarer(z), z > 0)
