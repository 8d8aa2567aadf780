"""Newton's step within ‖theta‖ <= bound."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from glbjax._backend.batching import repeat_while, where
from glbjax.solvers.kernels.linalg import Matrices, Scalars, Vectors, add_diagonal, cholesky, diagonal, dot

_PATIENCE = 16
_ITERATION_LIMIT = 80


class BallStep(NamedTuple):
    """The minimiser of a quadratic model over the ball, for each seed."""

    step: Vectors
    """The move from theta to the minimiser."""
    decrement: Scalars
    """The squared Newton decrement, which measures how much the model falls along the step."""
    multiplier: Scalars
    """nu, the Lagrange multiplier of the ball. It is 0 if the Newton point is inside."""
    solved: Array
    """Whether nu was found, of shape (seeds,)."""


def ball_step(
    theta: Vectors, gradient: Vectors, hessian: Matrices, bound: Scalars, guess: Scalars, looseness: float = 1e-3
) -> BallStep:
    """Minimises the quadratic model at `theta` over the ball: the Newton point, projected in the Hessian's norm.

    The step solves (H + nu·I) step = -(gradient + nu·theta), for the least nu >= 0 that ends inside the ball.
    Newton's method on 1/‖theta + step‖ finds nu, starting from `guess` (Moré and Sorensen, 1983).
    `looseness` is how far a long step may miss the sphere, as a share of its radius.
    """
    info = jnp.finfo(theta.dtype)
    radius = jnp.maximum(bound, jnp.sqrt(info.tiny))
    # Separable data leave derivatives near underflow, so the model is brought to unit size.
    pull = jnp.abs(gradient).max(axis=0) / radius
    size = diagonal(hessian).max(axis=0) + pull
    size = jnp.where(size == 0, 1, size)
    gradient = gradient / size
    hessian = hessian / size
    # Without a ridge the Hessian may be singular. Damping the step moves no fixed point.
    damping = info.eps * (4 * len(theta) * diagonal(hessian) + pull / size) + info.eps**3
    hessian = add_diagonal(hessian, damping)

    def refine(tries: Array, old: BallStep) -> BallStep:
        nu = old.multiplier
        factor = cholesky(add_diagonal(hessian, nu))
        half = factor.forward(-(gradient + nu * theta))
        step = factor.backward(half)
        end = (theta + step) / radius
        norm = jnp.sqrt(dot(end, end))
        white = factor.forward(end / norm)
        change = (norm - 1) / dot(white, white)
        # An ill-conditioned solve knows the norm only to a share of the step, which vanishes as the fit converges.
        slack = 8 * info.eps + looseness * jnp.minimum(dot(step, step) / radius**2, 1)
        on_sphere = (jnp.abs(norm - 1) <= slack) | (jnp.abs(change) <= 8 * info.eps * nu)
        # Where nu is as small as the rounding in H, no value lands on the sphere. Then any point inside will do,
        # with the slack that it leaves added to the decrement.
        stuck = tries >= _PATIENCE
        solved = on_sphere | ((norm <= 1) & ((nu == 0) | stuck)) | ~jnp.isfinite(norm)
        decrement = dot(half, half) + jnp.where(on_sphere, 0, nu * radius**2 * (1 - norm**2))
        # It should be close to the sphere, or that slack never closes: overshoot gently before doubling nu.
        change = change * 2.0 ** jnp.clip(tries - _PATIENCE, 0, _PATIENCE // 2)
        least = jnp.where(tries >= 2 * _PATIENCE, 2 * nu + info.eps**2, 0)
        next_nu = jnp.maximum(jnp.where(norm > 0, nu + change, 0), least)
        new = BallStep(step, decrement, jnp.where(solved, nu, next_nu), solved)
        return where(old.solved, old, new)

    largest = 2 * len(theta) ** 1.5  # no solution has a greater nu, once the model has unit size
    first = BallStep(
        step=jnp.zeros_like(theta),
        decrement=jnp.zeros_like(size),
        multiplier=jnp.minimum(guess / size, largest),
        solved=size < 0,  # false for every seed
    )
    _, found = repeat_while(lambda step: ~step.solved.all(), refine, first, _ITERATION_LIMIT)
    return found._replace(decrement=found.decrement * size, multiplier=found.multiplier * size)


def distance_to_sphere(theta: Vectors, step: Vectors, bound: Scalars) -> Scalars:
    """The largest t with ‖theta + t·step‖ <= bound."""
    along = dot(theta, step)
    squared_length = dot(step, step)
    room = jnp.maximum(bound**2 - dot(theta, theta), 0)
    return (jnp.sqrt(along**2 + squared_length * room) - along) / squared_length
