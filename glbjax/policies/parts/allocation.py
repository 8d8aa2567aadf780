"""Designs that make some directions well known, for naming the best arm."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax.core.problem import Problem
from glbjax.policies.parts.constants import Constants
from glbjax.solvers.kernels.linalg import raised, whitened


def weighted_hessian(problem: Problem, rows: Array, curvatures: Array, weights: Array) -> Array:
    """Σ weight·curvature·x xᵀ, with a tiny ridge."""
    terms = (weights * curvatures)[:, None, None] * rows[:, :, None] * rows[:, None]
    return terms.sum(axis=0) + 1e-6 * Constants.of(problem).unit * jnp.eye(problem.dim)


def design_for(problem: Problem, rows: Array, theta: Array, directions: Array, steps: int) -> Array:
    """Weights on the arms that lower the greatest variance of some directions at theta, by Frank-Wolfe steps."""
    curvatures = problem.family.curvature(rows @ theta)

    def step(number: Array, weights: Array) -> Array:
        hessian = weighted_hessian(problem, rows, curvatures, weights)
        white = whitened(raised(hessian), jnp.concatenate([rows, directions]))
        white_directions = white[len(rows) :]
        worst = white_directions[(white_directions**2).sum(axis=1).argmax()]
        helpful = (curvatures * (white[: len(rows)] * worst).sum(axis=1) ** 2).argmax()
        return weights + 2 / (number + 2) * ((jnp.arange(len(rows)) == helpful) - weights)

    return lax.fori_loop(0, steps, step, jnp.full(len(rows), 1 / len(rows)))


def fixed_rows(problem: Problem) -> Array:
    assert problem.arms is not None
    return problem.arms.rows
