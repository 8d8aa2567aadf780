"""The families whose mean is the logistic function: clicks, successes in some trials, and shares."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax._backend import arithmetic, keys
from glbjax.families import samplers
from glbjax.families.base import Family, Keep, exp_change


def rarer(z: Array) -> Array:
    """The probability of the rarer outcome. Working from it keeps both tails accurate."""
    # The derivative of `abs` at 0 would take the other side than `z > 0` does.
    odds = jnp.exp(jnp.where(z > 0, -z, z))
    return odds / (1 + odds)


def _residual(z: Array, rare: Array, trials: Array, total: Array) -> Array:
    """trials·sigmoid(z) - total, from `rare`, which is `rarer(z)`."""
    high = (z > 0).astype(z.dtype)
    return (high * trials - total) + (1 - 2 * high) * (trials * rare)


def _loss_change(z: Array, move: Array, trials: Array, total: Array, keep: Keep) -> Array:
    """The change in trials·log(1 + exp(z)) - total·z from z to z + move."""
    # Mirrored so that a click is the rarer outcome. Past z = 40, psi is z itself.
    high = (z > 0).astype(z.dtype)
    low = -jnp.abs(z)
    move = (1 - 2 * high) * move
    clicks = high * trials + (1 - 2 * high) * total
    curved = jnp.minimum(move, 40 - low)
    growth = keep((1 - rarer(z)) * exp_change(low, curved))
    return trials * (arithmetic.log1p(growth) + (move - curved)) - clicks * move


class Logistic(Family):
    """psi(z) = n·log(1 + exp(z)), for n trials. It is a shared base, since its families differ only in their draws."""

    higher_concordance: ClassVar[float | None] = 1.0
    curved_range: ClassVar[tuple[float, float]] = (-16.0, 16.0)

    @property
    def _trials(self) -> int:
        """n, the trials in one reward."""
        return 1

    @property
    def reward_range(self) -> tuple[float, float]:
        return 0.0, float(self._trials)

    def log_partition(self, z: Array) -> Array:
        return self._trials * jax.nn.softplus(z)

    def mean(self, z: Array) -> Array:
        return self._trials * jax.nn.sigmoid(z)

    def inverse_mean(self, mean: Array) -> Array:
        return jnp.log(mean) - jnp.log(self._trials - mean)

    def curvature(self, z: Array) -> Array:
        return self._trials * rarer(z) * (1 - rarer(z))

    def residual(self, z: Array, count: Array, total: Array) -> Array:
        return _residual(z, rarer(z), count * self._trials, total)

    def fused_slopes(self, z: Array, count: Array, total: Array, keep: Keep) -> tuple[Array, Array]:
        # A subclass with derivatives of its own must be fitted by them.
        kind = type(self)
        if kind.residual is not Logistic.residual or kind.curvature is not Logistic.curvature:
            return super().fused_slopes(z, count, total, keep)
        rare = keep(rarer(z))
        trials = count * self._trials
        return _residual(z, rare, trials, total), trials * (rare * (1 - rare))

    def loss_change(self, z: Array, move: Array, count: Array, total: Array) -> Array:
        return _loss_change(z, move, count * self._trials, total, lambda value: value)

    def fused_loss_change(self, z: Array, move: Array, count: Array, total: Array, keep: Keep) -> Array:
        if type(self).loss_change is not Logistic.loss_change:
            return super().fused_loss_change(z, move, count, total, keep)
        return _loss_change(z, move, count * self._trials, total, keep)

    def largest_curvature(self, bound: Array) -> Array:
        return jnp.full_like(bound, self._trials / 4)

    def flatness(self, bound: Array) -> Array:
        if type(self).curvature is not Logistic.curvature:
            return super().flatness(bound)
        # The least F starts as 1 + bound²/18 and ends as (bound - log bound)/2. The tests hold this curve above it.
        return 1 + bound**2 / (2 * bound + 11)

    def gap(self, best: Array, z: Array) -> Array:
        return -self._trials * jax.nn.sigmoid(best) * jax.nn.sigmoid(-z) * jnp.expm1(z - best)


class Bernoulli(Logistic):
    """Rewards in {0, 1} with mean 1 / (1 + exp(-z)).

    It extends `Logistic` to share the formulas of psi with the other families that have this mean.
    """

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        # One key gives rewards that rise with z, which is what pairs the runs of two policies.
        rare = keys.uniform(key, jnp.shape(z), z > 0) < rarer(z)
        undefined = jnp.isnan(z)
        click = rare != (z > 0)  # above 0, the rarer outcome is no click
        return jnp.where(undefined, jnp.nan, click.astype(float))

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        return samplers.binomial(key, count, rarer(z), z > 0)


class Binomial(Logistic):
    """Successes in `trials` trials, at most 10,000, each of probability 1 / (1 + exp(-z)).

    It extends `Logistic` to share the formulas of psi with the other families that have this mean.

    Args:
        trials: The number of trials in each reward, from 1 to 10,000.
    """

    trials: int = eqx.field(static=True)

    def __init__(self, trials: int) -> None:
        self.trials = validation.integer("trials", trials, minimum=1, maximum=10_000)

    @property
    def _trials(self) -> int:
        return self.trials

    @property
    def subgaussian_scale(self) -> float:
        return self.trials**0.5 / 2

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        return samplers.binomial(key, self.trials, rarer(z), z > 0)

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        return samplers.long_binomial(key, count * self.trials, rarer(z), z > 0)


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
