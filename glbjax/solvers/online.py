"""The steps of the online methods: a move within the ball, in the norm of a matrix, that needs no history."""

import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array

from glbjax._backend.batching import over_seeds
from glbjax.families.bernoulli import Bernoulli
from glbjax.solvers.ball import ball_step
from glbjax.solvers.estimate import Estimate, Status
from glbjax.solvers.kernels.linalg import Scalars, Vectors, dot, seeds_last

_ITERATION_LIMIT = 60
_TIGHT = 1e-6


def _inside(theta: Vectors, bound: Scalars) -> Vectors:
    return theta * jnp.fmin(1, bound / jnp.sqrt(dot(theta, theta)))


def _estimate(start: Vectors, theta: Vectors, solved: Array, steps: Array) -> Estimate:
    finite = jnp.isfinite(theta).all(axis=0)
    status = jnp.where(finite, jnp.where(solved, Status.CONVERGED, Status.ITERATION_LIMIT), Status.NOT_FINITE)
    theta = jnp.where(finite, theta, start).T
    return Estimate(theta=theta, status=status.astype(jnp.int32), steps=steps, counted=jnp.zeros_like(finite))


@over_seeds
def projected_step(theta: Array, gradient: Array, matrix: Array, bound: Array) -> Estimate:
    """theta - A⁻¹·gradient, projected onto the ball in the norm of A. That is not a rescaling."""
    theta, gradient, matrix, bound = seeds_last(theta, gradient, matrix, bound)
    found = ball_step(theta, gradient, matrix, bound, jnp.zeros_like(bound), _TIGHT)
    return _estimate(theta, _inside(theta + found.step, bound), found.solved, jnp.ones(bound.shape, jnp.int32))


@over_seeds
def implicit_step(start: Array, matrix: Array, bound: Array, x: Array, row: Array) -> Estimate:
    """Minimises ‖theta - start‖²_A / 2 plus one logistic loss over the ball, by damped Newton steps.

    `row` is (offset, count, total): the loss is count·psi(z) - total·z, at z = x·theta + offset.
    """
    start, matrix, bound, x, (offset, count, total) = seeds_last(start, matrix, bound, x, row)
    # The last step leaves an error of its square.
    family, enough = Bernoulli(), 1e-2 if jnp.finfo(start.dtype).bits <= 32 else 1e-5

    def iterate(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        theta, multiplier, steps, done, _ = carry
        z = dot(x, theta) + offset
        gradient = (matrix * (theta - start)).sum(axis=1) + family.residual(z, count, total) * x
        found = ball_step(
            theta, gradient, matrix + count * family.curvature(z) * x * x[:, None], bound, multiplier, _TIGHT
        )
        reach = jnp.abs(dot(x, found.step))
        theta = _inside(theta + found.step * jnp.where(reach <= 1, 1, jnp.log1p(reach) / reach), bound)
        ended = ~(reach > enough) | (steps >= _ITERATION_LIMIT)
        return optax.tree.where(
            done, carry, (theta, found.multiplier, steps + 1, ended, found.solved & (reach <= enough))
        )

    no = jnp.zeros(bound.shape, bool)
    first: tuple[Array, ...] = (start, jnp.zeros_like(bound), no.astype(jnp.int32), no, no)
    theta, _, steps, _, solved = lax.while_loop(lambda carry: ~carry[3].all(), iterate, first)
    return _estimate(start, theta, solved, steps)
