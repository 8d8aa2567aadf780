"""The thresholds beta² of the likelihood-ratio set, in units of loss. docs/explanation/confidence.md derives them.

The radius "mixing": how much worse a sequential forecast of the rewards has done than the best fit to them.
Any forecast that is made before its reward is seen gives a valid radius, and a good one gives a small radius.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from glbjax._backend.arithmetic import RunningSum
from glbjax.families.base import Family
from glbjax.families.logistic import Bernoulli
from glbjax.protocol.matrices import Gram, solve

RADII = ("lipschitz", "curvature", "mixing")


def lipschitz_term(
    family: Family, norm_bound: ArrayLike, arm_bound: ArrayLike, x: Array, count: Array, total: Array
) -> Array:
    """A bound, over the ball, on the norm of the gradient of one row's loss. `x` has shape (dim,)."""
    if isinstance(family, Bernoulli):
        return count * arm_bound * (1 + norm_bound * arm_bound / 2)
    length = jnp.linalg.norm(x)
    ends = family.residual(jnp.array([-1, 1]) * norm_bound * length, count, total)
    return length * jnp.abs(ends).max() / family.dispersion


def lipschitz_threshold(lipschitz: Array, dim: int, norm_bound: ArrayLike, delta: ArrayLike) -> Array:
    """The radius of Lee, Yun and Jun (2024), given the sum of `lipschitz_term` over the data."""
    return -jnp.log(delta) + dim * (1 + jnp.log(jnp.maximum(1, lipschitz * 2 * norm_bound / dim)))


def curvature_terms(family: Family, center: Array, x: Array, count: Array, total: Array) -> tuple[Array, Array, Array]:
    """One row's parts of -g·gradient·center, center·V·center and the trace of V, where V = Σ count·x xᵀ.

    `center` and `x` have shape (dim,), and the three results are scalars.
    """
    z = (x * center).sum()
    pull = -family.residual(z, count, total) * z
    spread = count * z**2
    trace = count * (x**2).sum()
    return pull, spread, trace


def curvature_threshold(
    family: Family, sums: tuple[Array, ...], dim: int, norm_bound: ArrayLike, arm_bound: ArrayLike, delta: ArrayLike
) -> Array:
    """This project's radius, given the sums of `curvature_terms` over the data.

    It is log(1/delta) - dim·log(c) + c·a + c²·q/2, at the c in (0, 1] that makes it least.
    """
    pull, spread, trace = (value / family.dispersion for value in sums)
    a = jnp.maximum(pull, 0)
    curvature = family.largest_curvature(jnp.asarray(norm_bound * arm_bound))
    q = curvature * (spread + trace * norm_bound**2 / (dim + 2))
    c = jnp.minimum(1, 2 * dim / (a + jnp.hypot(a, 2 * jnp.sqrt(q * dim))))
    return -jnp.log(delta) - dim * jnp.log(c) + c * a + c * (c * q) / 2


_NODES = np.linspace(-4, 4, 65)
"""The forecast mixes these values of x·theta, in standard deviations from its mean, with normal weights."""
_LOG_WEIGHTS = -(_NODES**2) / 2 - np.log(np.exp(-(_NODES**2) / 2).sum())


class Forecaster(NamedTuple):
    """A normal belief about theta, and the loss of the forecasts that it has made.

    Attributes:
        mean: The belief's mean.
        information: Its precision, less that of the prior, which has the spread of a uniform point of the ball.
        lag: The forecasts' loss, less that of a centre on the same rewards. Each grows with the rewards and their
            difference does not, so only the difference is kept.
    """

    mean: Float[Array, " dim"]
    information: Gram
    lag: RunningSum

    @staticmethod
    def start(dim: int) -> "Forecaster":
        return Forecaster(jnp.zeros(dim), Gram.empty(dim), RunningSum.zeros())

    def add(
        self, family: Family, norm_bound: ArrayLike, center: Array, x: Array, count: Array, total: Array
    ) -> "Forecaster":
        """Forecasts the sum of `count` rewards of the arm x, scores that against `center`, and then learns `total`."""
        prior = (len(x) + 2) / jnp.asarray(norm_bound) ** 2
        direction = solve(self.information.matrix(prior), x)
        spread = jnp.sqrt(x @ direction)
        reach = norm_bound * jnp.linalg.norm(x)
        nodes = jnp.asarray(_NODES, float)
        forecasts = jnp.clip(x @ self.mean + spread * nodes, -reach, reach)

        at_center = x @ center
        losses = family.loss_change(at_center, forecasts - at_center, count, total) / family.dispersion
        log_shares = jnp.asarray(_LOG_WEIGHTS, float) - losses
        lag = self.lag.add(-jax.nn.logsumexp(log_shares))

        # The belief moves to the mean of the nodes, as the reward weighs them.
        shares = jax.nn.softmax(log_shares)
        mean = self.mean + direction * (shares @ nodes) / jnp.where(spread > 0, spread, 1)
        weight = count * family.curvature(shares @ forecasts) / family.dispersion
        return Forecaster(mean, self.information.add(x, weight), lag)

    def recentred(self, saving: Array) -> "Forecaster":
        """The forecaster against a new centre, whose loss is less by `saving`."""
        return self._replace(lag=self.lag.add(saving))

    def threshold(self, delta: ArrayLike) -> Array:
        """beta². It would be negative only after theta* had been missed."""
        return jnp.maximum(self.lag.value - jnp.log(delta), 0)


def saving_term(family: Family, old: Array, new: Array, x: Array, count: Array, total: Array) -> Array:
    """By how much one row's loss is less at the new centre than at the old."""
    return family.loss_change((x * new).sum(), (x * (old - new)).sum(), count, total) / family.dispersion
