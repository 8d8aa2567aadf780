"""First-passage times; the thesis's inverse normal."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax._backend import keys
from glbjax.families.base import Family


class InverseGaussian(Family):
    """Inverse Gaussian rewards with mean 1 / sqrt(-2z), for z < 0, and variance mean³ / `shape`.

    Args:
        shape: The shape parameter. A larger value gives less noise.
    """

    shape: float
    self_concordance: ClassVar[float] = math.inf
    half_line: ClassVar[bool] = True

    def __init__(self, shape: float) -> None:
        self.shape = validation.real("shape", shape, minimum=1e-3, maximum=1e8)

    @property
    def dispersion(self) -> ArrayLike:
        return 1 / self.shape

    @property
    def reward_range(self) -> tuple[float, float]:
        return 0.0, math.inf

    def log_partition(self, z: Array) -> Array:
        return -jnp.sqrt(-2 * self._in_domain(z))

    def mean(self, z: Array) -> Array:
        return -1 / self.log_partition(z)

    def curvature(self, z: Array) -> Array:
        return self.mean(z) ** 3

    def concordance(self, z: Array) -> Array:
        return 3 * self.mean(z) ** 2

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        return self.sample_sum(key, z, jnp.ones(()))

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        # Michael, Schucany and Haas (1976). The two roots are the mean times and over `ratio`, so neither cancels.
        normal, level = keys.normal(key, (2, *jnp.shape(z)))
        spread = self.mean(z) * normal**2 / (2 * count * self.shape)
        ratio = 1 + spread + jnp.sqrt(spread) * jnp.sqrt(spread + 2)
        mean_of_sum = count * self.mean(z)
        larger_root = jax.scipy.special.ndtr(level) < 1 / (1 + ratio)
        return mean_of_sum * jnp.where(larger_root, ratio, 1 / ratio)
