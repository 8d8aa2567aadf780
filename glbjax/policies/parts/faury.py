"""The ridge and the radius of Faury et al. (2020), which `OFULog` and `OFULogR` share."""

import math

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from glbjax.core.problem import Problem
from glbjax.policies.parts.constants import Constants


def ridge_and_radius(problem: Problem, ridge: ArrayLike | None, delta: ArrayLike, t: Array) -> tuple[Array, Array]:
    """lambda_t, in the paper's units, and gamma_t."""
    constants = Constants.of(problem)
    dim = problem.dim
    ridge = constants.paper_ridge(ridge, dim * jnp.log1p(t))
    log = dim * math.log(2) - jnp.log(delta) + dim / 2 * jnp.log1p(constants.curvature * t / (dim * ridge))
    return ridge, jnp.sqrt(ridge) * (constants.bound + 0.5) + 2 * log / jnp.sqrt(ridge)
