"""Designs that make some directions well known, for naming the best arm."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax.protocol import Problem
from glbjax.protocol.constants import Constants
from glbjax.protocol.matrices import raised, whitened

_STEPS_FOR_A_FEATURE = 5
"""With this many, Frank-Wolfe's design is within a factor of 2 of the best."""


def weighted_hessian(problem: Problem, rows: Array, curvatures: Array, weights: Array) -> Array:
    """Σ weight·curvature·x xᵀ, with a tiny ridge."""
    terms = (weights * curvatures)[:, None, None] * rows[:, :, None] * rows[:, None]
    return terms.sum(axis=0) + 1e-6 * Constants.of(problem).unit * jnp.eye(problem.dim)


def design_for(problem: Problem, rows: Array, theta: Array, directions: Array, steps: int) -> Array:
    """Weights on the arms that lower the greatest variance of some directions at theta.

    The published code takes Frank-Wolfe steps. Each adds one arm, so with many features they leave some direction
    unknown. There the steps are multiplicative instead, and move every weight.
    """
    curvatures = problem.family.curvature(rows @ theta)
    uniform = jnp.full(len(rows), 1 / len(rows))

    def white(weights: Array) -> list[Array]:
        hessian = weighted_hessian(problem, rows, curvatures, weights)
        return jnp.split(whitened(raised(hessian), jnp.concatenate([rows, directions])), [len(rows)])

    def frank_wolfe(number: Array, weights: Array) -> Array:
        white_rows, white_directions = white(weights)
        worst = white_directions[(white_directions**2).sum(axis=1).argmax()]
        helpful = (curvatures * (white_rows * worst).sum(axis=1) ** 2).argmax()
        return weights + 2 / (number + 2) * ((jnp.arange(len(rows)) == helpful) - weights)

    def multiplicative(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Attention moves to the directions of most variance, and weight to the arms that lower those most."""
        weights, attention = state
        white_rows, white_directions = white(weights)
        attention = _reweighted(attention, (white_directions**2).sum(axis=1))
        attended = (white_directions.T * attention) @ white_directions
        helpfulness = curvatures * ((white_rows @ attended) * white_rows).sum(axis=1)
        return _reweighted(weights, helpfulness), attention

    if steps >= _STEPS_FOR_A_FEATURE * problem.dim:
        return lax.fori_loop(0, steps, frank_wolfe, uniform)
    weights, _ = lax.fori_loop(0, steps, multiplicative, (uniform, jnp.ones(len(directions))))
    return weights


def _reweighted(shares: Array, merits: Array) -> Array:
    """The shares times the roots of their merits, scaled to sum to 1. They stay as they are if none has merit."""
    new = shares * jnp.sqrt(jnp.maximum(merits, 0))
    return jnp.where(new.sum() > 0, new / new.sum(), shares)


def fixed_rows(problem: Problem) -> Array:
    assert problem.arms is not None
    return problem.arms.rows
