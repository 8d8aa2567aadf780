"""The families that are defined only for z < 0: waiting times, and other positive amounts."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax._backend import keys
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


class Exponential(Reciprocal):
    """Exponential rewards with mean -1/z, for z < 0.

    It extends `Reciprocal` to share the formulas of psi with `Gamma`.
    """

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        return self.mean(z) * jnp.abs(jnp.log(keys.uniform(key, jnp.shape(z))))

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        return self.mean(z) * samplers.gamma(key, count * jnp.ones(jnp.shape(z)))


class Geometric(Family):
    """Rewards in {1, 2, ...} with mean 1 / (1 - exp(z)), for z < 0. Each trial fails with probability exp(z)."""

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
        return 1 + jnp.floor(jnp.log(keys.uniform(key, jnp.shape(z))) / self._in_domain(z))

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        # The negative binomial is a Poisson count with a gamma rate.
        rate_key, count_key = jax.random.split(key)
        rate = self._failures(z) * samplers.gamma(rate_key, count * jnp.ones(jnp.shape(z)))
        return count + samplers.poisson(count_key, rate)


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
