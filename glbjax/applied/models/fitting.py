"""Fits a generalized linear model on the host, with the families' own formulas, and gives a mean its interval."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import linalg, optimize, stats

from glbjax.applied.tables.data import Items
from glbjax.families.base import Family

Z = float(stats.norm.ppf(0.975))


def _on_host(formula: Callable[..., Array]) -> Callable[..., np.ndarray]:
    """A formula in a family and some arrays, compiled, for NumPy arrays in float64."""
    compiled = jax.jit(formula)

    @functools.wraps(formula)
    def evaluate(family: Family, *arrays: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            return np.array(compiled(family, *(np.asarray(array, float) for array in arrays)))

    return evaluate


@_on_host
def mean_at(family: Family, z: Array) -> Array:
    return family.mean(z)


@_on_host
def variance_at(family: Family, mean: Array) -> Array:
    """The variance of a reward with this mean. It is never 0, so that one can divide by it."""
    return jnp.fmax(family.variance(family.inverse_mean(mean)), 1e-100)


@_on_host
def unit_deviances(family: Family, observed: Array, mean: Array) -> Array:
    """Twice the loss of one trial under `mean`, less its loss under the observed mean itself."""
    # A mean at the end of its range, such as no click at all, has an infinite z. The loss has stopped changing by 50.
    best = jnp.nan_to_num(family.inverse_mean(observed), posinf=50, neginf=-50)
    z = jnp.nan_to_num(family.inverse_mean(mean), posinf=50, neginf=-50)
    return 2 * family.loss_change(best, z - best, jnp.ones_like(z), observed)


@_on_host
def loss_terms(family: Family, z: Array, trials: Array, reward: Array) -> Array:
    """Each row's loss, and its first two derivatives in z, stacked."""
    loss = trials * family.log_partition(z) - reward * z
    return jnp.stack([loss, family.residual(z, trials, reward), trials * family.curvature(z)])


@_on_host
def natural_at(family: Family, mean: Array) -> Array:
    return family.inverse_mean(mean)


def standard_units(items: Items) -> tuple[float, float]:
    """The centre and the scale that give amounts the mean 0 and the variance 1, which a fit needs."""
    if not items.has_amounts:
        return 0.0, 1.0
    squares = ((items.reward - items.trials * items.pooled) ** 2).sum()
    return items.pooled, float(np.sqrt(squares / items.trials.sum())) or 1.0


class Rows(NamedTuple):
    """Rows that are sorted by item. Each item has its own coefficients of the `context`."""

    item: np.ndarray
    context: np.ndarray
    trials: np.ndarray
    reward: np.ndarray

    def scaled(self, factors: np.ndarray | float) -> "Rows":
        return self._replace(trials=factors * self.trials, reward=factors * self.reward)

    def take(self, chosen: np.ndarray) -> "Rows":
        return Rows(*(array[chosen] for array in self))

    def natural(self, coefficients: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", self.context, coefficients[self.item])

    def parts(self, n_items: int) -> list[slice]:
        """Each item's rows."""
        return [slice(*ends) for ends in itertools.pairwise(np.searchsorted(self.item, np.arange(n_items + 1)))]

    def sums(self, n_items: int, weights: np.ndarray) -> np.ndarray:
        """Σ weight·z for each item, of shape (items, columns)."""
        return np.array([weights[part] @ self.context[part] for part in self.parts(n_items)])

    def grams(self, n_items: int, weights: np.ndarray) -> np.ndarray:
        """Σ weight·z zᵀ for each item, of shape (items, columns, columns)."""
        return np.array([(self.context[part].T * weights[part]) @ self.context[part] for part in self.parts(n_items)])


class Fit(NamedTuple):
    coefficients: np.ndarray
    """Of shape (items, columns)."""
    covariance: np.ndarray
    """That of the posterior, for the coefficients row by row."""
    failure: str | None


def likelihood(family: Family, rows: Rows, coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The loss, with its gradient and Hessian in the coefficients, row by row."""
    terms = loss_terms(family, rows.natural(coefficients), rows.trials, rows.reward)
    n_items = len(coefficients)
    return terms[0].sum(), rows.sums(n_items, terms[1]).ravel(), linalg.block_diag(*rows.grams(n_items, terms[2]))


def fit(family: Family, rows: Rows, precision: np.ndarray) -> Fit:
    """The posterior's mode. The size of `precision` tells how many items there are."""
    shape = (len(precision) // rows.context.shape[1], rows.context.shape[1])
    start = np.zeros(shape)
    start[:, 0] = natural_at(family, np.array((rows.reward.sum() + 0.5) / (rows.trials.sum() + 1)))
    # In units of standard errors at the start, one tolerance suits every table.
    root = np.linalg.inv(np.linalg.cholesky(likelihood(family, rows, start)[2] + precision)).T

    @functools.lru_cache(1)
    def objective(*white: float) -> tuple[float, np.ndarray, np.ndarray]:
        theta = start.ravel() + root @ white
        loss, gradient, hessian = likelihood(family, rows, theta.reshape(shape))
        hessian = np.nan_to_num(hessian, posinf=1e100, neginf=-1e100) + precision
        return loss + theta @ precision @ theta / 2, root.T @ (gradient + precision @ theta), root.T @ hessian @ root

    found = optimize.minimize(
        lambda white: objective(*white)[:2],
        np.zeros(start.size),
        jac=True,
        hess=lambda white: objective(*white)[2],
        method="trust-exact",
        options={"gtol": 1e-6, "initial_trust_radius": 100, "max_trust_radius": 1e12},
    )
    covariance = root @ np.linalg.inv(found.hess) @ root.T
    failure = None if np.linalg.norm(found.jac) < 0.03 else f"The fit failed: {found.message}"
    return Fit((start.ravel() + root @ found.x).reshape(shape), (covariance + covariance.T) / 2, failure)


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class BestItem(NamedTuple):
    """The item at the position `item`, its mean reward, and the trials that it had."""

    item: int
    mean: Interval
    trials: float


def around(value: float, variance: float, freedom: float) -> Interval:
    """Student's interval, for an estimate with that variance."""
    half = stats.t.ppf(0.975, max(freedom, 1)) * math.sqrt(variance)
    return Interval(value, value - half, value + half)


def of_rate(has_clicks: bool, value: float, trials: float) -> Interval:
    """The score interval for clicks or counts that are worth that many trials. It is not empty if there were none."""
    bend = float(has_clicks)
    share = Z**2 / trials
    middle = value + share / 2
    half = math.sqrt(max(share * value * (1 - bend * value), 0) + share**2 / 4)
    return Interval(value, (middle - half) / (1 + bend * share), (middle + half) / (1 + bend * share))
