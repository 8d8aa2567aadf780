"""The ridge and the radius of Faury et al. (2020), which `OFULog`, `OFULogR` and the two LogUCB policies share."""

import math

import jax.numpy as jnp
from jax.scipy.special import gammainc
from jaxtyping import Array, ArrayLike

from glbjax.protocol import Problem
from glbjax.protocol.constants import Constants
from glbjax.solvers.kernels.linalg import log_determinant, raised


def ridge_and_radius(problem: Problem, ridge: ArrayLike | None, delta: ArrayLike, t: Array) -> tuple[Array, Array]:
    """lambda_t, in the paper's units, and gamma_t."""
    constants = Constants.of(problem)
    dim = problem.dim
    ridge = constants.paper_ridge(ridge, dim * jnp.log1p(t))
    log = dim * math.log(2) - jnp.log(delta) + dim / 2 * jnp.log1p(constants.curvature * t / (dim * ridge))
    return ridge, jnp.sqrt(ridge) * (constants.bound + 0.5) + 2 * log / jnp.sqrt(ridge)


def observed_volume(problem: Problem, hessian: Array, ridge: Array, delta: ArrayLike) -> Array:
    """What the authors' code has in place of gamma_t's logarithms, from the Hessian at the fit and lambda_t."""
    truncation = gammainc(problem.dim / 2, ridge) / gammainc(problem.dim / 2, ridge / 2)
    unit = Constants.of(problem).unit
    return log_determinant(raised(hessian / (ridge * unit))) / 2 + jnp.log(truncation / delta)
