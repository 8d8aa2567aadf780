"""A primal-dual interior-point step for: maximise x·theta over a sublevel set of the loss, within a ball.

Both constraints are scaled to be 0 on their boundary and of order 1 inside. Arrays over the two have shape (2, seeds).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from glbjax.solvers.kernels.linalg import Factor, Matrices, Scalars, Vectors, add_diagonal, cholesky, dot, rounding

Pair = Float[Array, "2 seeds"]

_TO_BOUNDARY = 0.99


class Iterate(NamedTuple):
    move: Vectors
    """theta less the centre of the set."""
    slack: Pair
    dual: Pair


class Metric(NamedTuple):
    """The factor of a matrix that may be singular, with `damping`, the size of its rounding, on the diagonal."""

    factor: Factor
    damping: Vectors

    @staticmethod
    def of(hessian: Matrices, ridge: Scalars) -> "Metric":
        damping = rounding(hessian)
        return Metric(cholesky(add_diagonal(hessian, ridge + damping)), damping)

    def unexplained(self, white: Vectors) -> Scalars:
        """The norm of the part of a whitened vector that the damping, not the matrix, accounts for."""
        part = self.damping * self.factor.backward(white)
        return jnp.sqrt(dot(part, part))


class Local(NamedTuple):
    """The constraints at an iterate, whitened by the Hessian of the Lagrangian."""

    values: Pair
    normals: tuple[Vectors, Vectors]
    metric: Metric


def localise(
    excess: Scalars, gradient: Vectors, hessian: Matrices, theta: Vectors, bound: Scalars, dual: Pair
) -> Local:
    """The constraints at theta, given the loss above the centre's and its derivatives, all over the threshold."""
    metric = Metric.of(dual[0] * hessian, dual[1] / bound**2)
    values = jnp.stack([excess - 1, (dot(theta, theta) / bound**2 - 1) / 2])
    return Local(values, (metric.factor.forward(gradient), metric.factor.forward(theta / bound**2)), metric)


def direction(local: Local, point: Iterate, residual: Vectors) -> tuple[Iterate, Scalars]:
    """The Newton direction, centred by Mehrotra's rule, and the longest step that keeps slacks and duals positive.

    `residual` is the whitened gradient of the Lagrangian. The system is solved for the two duals, since the usual
    matrix for theta grows singular as a slack vanishes.
    """
    (a, b), slack, dual = local.normals, point.slack, point.dual
    ratio, aa, ab, bb = slack / dual, dot(a, a), dot(a, b), dot(b, b)
    # The determinant as a sum of non-negative terms, which survives normals that are nearly parallel.
    across = b - jnp.where(aa > 0, ab / aa, 0) * a
    determinant = aa * dot(across, across) + ratio[0] * (bb + ratio[1]) + ratio[1] * aa
    base = jnp.stack([dot(a, residual), dot(b, residual)]) + local.values

    def solve(product: Pair) -> tuple[Pair, Pair, Scalars]:
        right = base + product / dual
        first, second = (bb + ratio[1]) * right[0] - ab * right[1], (aa + ratio[0]) * right[1] - ab * right[0]
        d_dual = jnp.stack([first, second]) / determinant
        d_slack = product / dual - slack - ratio * d_dual
        return d_slack, d_dual, 1 / jnp.maximum(jnp.maximum(-d_slack / slack, -d_dual / dual).max(axis=0), 1e-6)

    gap = dot(slack, dual)
    d_slack, d_dual, room = solve(jnp.zeros_like(slack))
    room = jnp.minimum(room, 1)
    centring = jnp.clip((dot(slack + room * d_slack, dual + room * d_dual) / gap) ** 3, 0.01, 1)
    # The gap must not close faster than the residual does, or the iterate sticks to the curved boundary.
    target = jnp.maximum(centring * gap / 2, jnp.minimum(gap / 2, 0.1 * dot(residual, residual)))
    d_slack, d_dual, room = solve(jnp.stack([target, target]))
    step = local.metric.factor.backward(residual - d_dual[0] * a - d_dual[1] * b)
    return Iterate(step, d_slack, d_dual), jnp.minimum(_TO_BOUNDARY * room, 1)
