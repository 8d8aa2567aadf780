"""Shares."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax.families import samplers
from glbjax.families.base import Family
from glbjax.families.bernoulli import Bernoulli
from glbjax.families.logistic import Logistic


class Beta(Logistic):
    """Beta rewards with mean 1 / (1 + exp(-z)), learned by quasi-likelihood.

    The loss is Bernoulli's with g = 1 / (1 + precision), which gives the right mean and variance. That loss is no
    likelihood, so confidence sets use g = 1, which is valid for any reward in [0, 1].

    It extends `Logistic` to share the formulas of psi with the other families that have this mean.

    Args:
        precision: The sum of the two shape parameters. A larger value gives less noise.
    """

    precision: float

    def __init__(self, precision: float) -> None:
        self.precision = validation.real("precision", precision, minimum=1e-3, maximum=1e8)

    @property
    def dispersion(self) -> ArrayLike:
        return 1 / (1 + self.precision)

    @property
    def dominating_family(self) -> Family:
        return Bernoulli()

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        shapes = self.precision * jax.nn.sigmoid(jnp.stack([z, -z]))
        # The reward is G0 / (G0 + G1) for two gamma variables. Each of `logs` is log(G / size).
        logs = samplers.log_gamma(key, shapes)
        sizes = jnp.maximum(shapes, 1)
        return jax.nn.sigmoid(logs[0] - logs[1] + jnp.log(sizes[0] / sizes[1]))
