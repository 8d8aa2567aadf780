"""The steps of the online methods, which stay within ‖theta‖ <= bound and need no history."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from glbjax._backend.batching import over_seeds, until_all_done
from glbjax._backend.tracing import tolerance
from glbjax.families.logistic import Bernoulli
from glbjax.solvers.ball import ball_step
from glbjax.solvers.kernels.linalg import Scalars, Vectors, dot, seeds_last
from glbjax.solvers.likelihood import damped_length
from glbjax.solvers.solve import Estimate, Status

_IMPLICIT_LIMIT = 60
_LOOSENESS = 1e-6
"""Far less than `ball_step`'s default, since no later step may correct this one."""


class _State(NamedTuple):
    """The state of a block's implicit steps. All but `theta` have shape (seeds,)."""

    theta: Vectors
    multiplier: Scalars
    """The ball's Lagrange multiplier in the last Newton step."""
    steps: Array
    done: Array
    """Which seeds have stopped, for whatever reason."""
    solved: Array


def _inside(theta: Vectors, bound: Scalars) -> Vectors:
    """Rescales the points that lie outside the ball."""
    return theta * jnp.fmin(1, bound / jnp.sqrt(dot(theta, theta)))


def _estimate(start: Vectors, theta: Vectors, solved: Array, steps: Array) -> Estimate:
    """The block's results, with the seeds first. A seed whose theta is not finite keeps its start."""
    finite = jnp.isfinite(theta).all(axis=0)
    status = jnp.where(solved, Status.CONVERGED, Status.ITERATION_LIMIT)
    status = jnp.where(finite, status, Status.NOT_FINITE)
    theta = jnp.where(finite, theta, start).T
    return Estimate(theta=theta, status=status.astype(jnp.int32), steps=steps, counted=jnp.zeros_like(finite))


@over_seeds
def projected_step(theta: Array, gradient: Array, matrix: Array, bound: Array) -> Estimate:
    """theta - A⁻¹·gradient, projected onto the ball in the norm of A. That is not a rescaling.

    Args:
        theta: One seed's present point, of shape (dim,).
        gradient: The gradient there, of shape (dim,).
        matrix: A, of shape (dim, dim).
        bound: The radius of the ball.
    """
    theta, gradient, matrix, bound = seeds_last(theta, gradient, matrix, bound)
    found = ball_step(theta, gradient, matrix, bound, jnp.zeros_like(bound), _LOOSENESS)
    moved = _inside(theta + found.step, bound)
    return _estimate(theta, moved, found.solved, jnp.ones(bound.shape, jnp.int32))


@over_seeds
def implicit_step(start: Array, matrix: Array, bound: Array, x: Array, row: Array) -> Estimate:
    """Minimises ‖theta - start‖²_A / 2 plus one logistic loss over the ball, by damped Newton steps.

    Args:
        start: One seed's present point, of shape (dim,).
        matrix: A, of shape (dim, dim).
        bound: The radius of the ball.
        x: The arm, of shape (dim,).
        row: (offset, count, total), of shape (3,). The loss is count·psi(z) - total·z, at z = x·theta + offset.
    """
    start, matrix, bound, x, row = seeds_last(start, matrix, bound, x, row)
    offset, count, total = row
    family = Bernoulli()
    # The last step leaves an error of its square.
    final_reach = min(1e-2, tolerance(start.dtype))

    def iterate(state: _State) -> _State:
        z = dot(x, state.theta) + offset
        gradient = (matrix * (state.theta - start)).sum(axis=1) + family.residual(z, count, total) * x
        hessian = matrix + count * family.curvature(z) * x * x[:, None]
        found = ball_step(state.theta, gradient, hessian, bound, state.multiplier, _LOOSENESS)
        reach = jnp.abs(dot(x, found.step))
        theta = _inside(state.theta + found.step * damped_length(reach), bound)
        done = ~(reach > final_reach) | (state.steps >= _IMPLICIT_LIMIT)  # also where the reach is NaN
        return _State(theta, found.multiplier, state.steps + 1, done, solved=found.solved & (reach <= final_reach))

    nobody = jnp.zeros(bound.shape, bool)
    first = _State(start, multiplier=jnp.zeros_like(bound), steps=nobody.astype(jnp.int32), done=nobody, solved=nobody)
    state = until_all_done(lambda state: ~state.done, iterate, first)
    return _estimate(start, state.theta, state.solved, state.steps)
