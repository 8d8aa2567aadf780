"""Fits a generalized linear model on the host, with the families' own formulas, and gives a mean its interval."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import linalg, optimize, stats

from glbjax.applied.tables.data import Items
from glbjax.families.base import Family

Z = float(stats.norm.ppf(0.975))


_compiled = jax.jit(lambda method, *arrays: method(*arrays))


def on_host(method: Callable[..., Any], *arrays: Any) -> np.ndarray:
    """One of a family's methods, for NumPy arrays in float64."""
    with jax.enable_x64(True):
        return np.array(_compiled(method, *(np.asarray(array, float) for array in arrays)))


def variance_at(family: Family, mean: Any) -> np.ndarray:
    """The variance of a reward with this mean. It is never 0, so that one can divide by it."""
    return np.fmax(on_host(family.variance, on_host(family.inverse_mean, mean)), 1e-100)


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


@np.errstate(invalid="ignore", over="ignore")  # a trial step may overflow, and is then not taken
def likelihood(family: Family, rows: Rows, coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The loss, with its gradient and Hessian in the coefficients, row by row."""
    z = rows.natural(coefficients)
    loss = rows.trials @ on_host(family.log_partition, z) - rows.reward @ z
    gradient = rows.sums(len(coefficients), on_host(family.residual, z, rows.trials, rows.reward))
    grams = rows.grams(len(coefficients), rows.trials * on_host(family.curvature, z))
    return loss, gradient.ravel(), linalg.block_diag(*grams)


def fit(family: Family, rows: Rows, precision: np.ndarray) -> Fit:
    """The posterior's mode. The size of `precision` tells how many items there are."""
    shape = (len(precision) // rows.context.shape[1], rows.context.shape[1])
    start = np.zeros(shape)
    start[:, 0] = on_host(family.inverse_mean, (rows.reward.sum() + 0.5) / (rows.trials.sum() + 1))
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


def in_units(items: Items, units: np.ndarray, theta: np.ndarray, covariance: np.ndarray, names: Any) -> pd.DataFrame:
    """The coefficients in the table's own units, with their standard errors."""
    columns = {"coefficient": units @ (-theta if items.minimize else theta)}
    columns["std_error"] = np.sqrt(np.diag(units @ covariance @ units.T))
    return pd.DataFrame(columns, pd.Index(names, name="feature"))
