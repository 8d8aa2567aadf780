"""Linear rewards with normal noise."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax._backend import keys
from glbjax.families.base import Family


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
