"""Newton steps that stay within ‖theta‖ <= bound."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array

from glbjax.solvers.kernels.linalg import Matrices, Scalars, Vectors, add_diagonal, cholesky, diagonal, dot

_PATIENCE = 16
_ITERATION_LIMIT = 80


class BallStep(NamedTuple):
    step: Vectors
    decrement: Scalars
    multiplier: Scalars
    solved: Array


def ball_step(
    theta: Vectors, gradient: Vectors, hessian: Matrices, bound: Scalars, guess: Scalars, looseness: float = 1e-3
) -> BallStep:
    """Minimises the quadratic model at `theta` over the ball: the Newton point, projected in the Hessian's norm.

    The step solves (H + nu·I) step = -(gradient + nu·theta), for the least nu >= 0 that ends inside the ball.
    Newton's method on 1/‖theta + step‖ finds nu, starting from `guess` (Moré and Sorensen, 1983).
    """
    info = jnp.finfo(theta.dtype)
    radius = jnp.maximum(bound, jnp.sqrt(info.tiny))
    # Separable data leave derivatives near underflow, so the model is brought to unit size.
    pull = jnp.abs(gradient).max(axis=0) / radius
    size = diagonal(hessian).max(axis=0) + pull
    size = jnp.where(size == 0, 1, size)
    gradient, hessian = gradient / size, hessian / size
    # Without a ridge the Hessian may be singular. Damping the step moves no fixed point.
    damping = info.eps * (4 * len(theta) * diagonal(hessian) + pull / size) + info.eps**3
    hessian = add_diagonal(hessian, damping)

    def refine(carry: tuple[Array, BallStep]) -> tuple[Array, BallStep]:
        tries, old = carry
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
        return tries + 1, optax.tree.where(
            old.solved, old, BallStep(step, decrement, jnp.where(solved, nu, next_nu), solved)
        )

    largest = 2 * len(theta) ** 1.5  # no solution has a greater nu, once the model has unit size
    first = BallStep(jnp.zeros_like(theta), jnp.zeros_like(size), jnp.minimum(guess / size, largest), size < 0)
    _, found = lax.while_loop(
        lambda carry: ~carry[1].solved.all() & (carry[0] < _ITERATION_LIMIT), refine, (jnp.zeros((), jnp.int32), first)
    )
    return found._replace(decrement=found.decrement * size, multiplier=found.multiplier * size)


def distance_to_sphere(theta: Vectors, step: Vectors, bound: Scalars) -> Scalars:
    """The largest t with ‖theta + t·step‖ <= bound."""
    along, length = dot(theta, step), dot(step, step)
    room = jnp.maximum(bound**2 - dot(theta, theta), 0)
    return (jnp.sqrt(along**2 + length * room) - along) / length
