"""The martingale mixtures of Flynn, Reeb, Kandemir and Peters (2023)."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from glbjax.policies.parts.regression import Regression
from glbjax.protocol import Problem
from glbjax.protocol.constants import Constants, noise_scale

PAPER = "Flynn, Reeb, Kandemir and Peters (2023)"


def mixture_ridge(problem: Problem, ridge: ArrayLike | None) -> Array:
    """sigma²/c, where c is the variance of the mixture over theta. By default c is 1."""
    constants = Constants.of(problem)
    return constants.paper_ridge(ridge, noise_scale(problem) ** 2) * constants.unit


def noise_allowance(problem: Problem, regression: Regression, ridge: Array, delta: ArrayLike) -> Array:
    """sigma²·(ln det(V/ridge) + 2·ln(1/delta))."""
    return noise_scale(problem) ** 2 * (regression.gram.volume(ridge) - 2 * jnp.log(delta))
