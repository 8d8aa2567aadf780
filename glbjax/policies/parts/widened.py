"""What the policies share that add a width to their fit: their state, and the constants of their papers."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.special import gammainc
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax.protocol import Arm, ArmSet, Ellipsoid, Estimate, Feedback, Gram, History, Problem
from glbjax.protocol.constants import Constants, noise_scale
from glbjax.protocol.matrices import log_determinant, raised


class Widened(NamedTuple):
    fit: Estimate
    history: History
    gram: Gram
    """Σ x xᵀ."""

    @staticmethod
    def start(problem: Problem) -> "Widened":
        return Widened(Estimate.zeros(problem.dim), problem.history(), Gram.empty(problem.dim))

    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> "Widened":
        return Widened(self.fit, self.history.add(feedback, weight), self.gram.add(feedback.arm.features, weight))


def most_promising(problem: Problem, ellipsoid: Ellipsoid, arms: ArmSet, key: PRNGKeyArray) -> Arm:
    """The arm with the greatest fitted mean plus L times its width in the ellipsoid."""
    bonus = Constants.of(problem).curvature * ellipsoid.widths(arms.rows)
    return arms.argmax(problem.family.mean(arms.rows @ ellipsoid.center) + bonus, key)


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


PAPER = "Li, Lu and Zhou (2017)"


def small_ridge(problem: Problem, ridge: ArrayLike | None) -> Array:
    """The ridge of V. The paper has none, and without one the fit to separable data does not exist."""
    constants = Constants.of(problem)
    return constants.paper_ridge(ridge, 1e-3) * constants.unit


def noise_times_kappa(problem: Problem) -> Array:
    """sigma·kappa. The paper bounds the curvature within a distance of 1 from theta*."""
    return noise_scale(problem) * Constants.of(problem, margin=1.0).kappa
