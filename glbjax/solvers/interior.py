"""A primal-dual interior-point step for: maximise x·theta over a sublevel set of the loss, within a ball.

Both constraints are scaled to be 0 on their boundary and of order 1 inside. Arrays over the two have shape (2, seeds).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from glbjax.solvers.kernels.linalg import Factor, Matrices, Scalars, Vectors, add_diagonal, cholesky, dot, rounding

Pair = Float[Array, "2 seeds"]

LOSS = 0
"""The place in a `Pair` of the constraint on the loss."""
BALL = 1
"""The place in a `Pair` of the constraint on the norm."""

_TO_BOUNDARY = 0.99
"""The share of the way to a zero slack or dual that one step may go."""


class Iterate(NamedTuple):
    """A point of the primal-dual method, or a change in one."""

    move: Vectors
    """theta less the centre of the set."""
    slack: Pair
    """The room that each constraint is taken to have."""
    dual: Pair
    """The Lagrange multiplier of each constraint."""


class DampedFactor(NamedTuple):
    """The factor of a matrix that may be singular, with `damping`, the size of its rounding, on the diagonal."""

    factor: Factor
    damping: Vectors

    @staticmethod
    def of(hessian: Matrices, ridge: Scalars) -> "DampedFactor":
        """The factor of hessian + ridge·I."""
        damping = rounding(hessian)
        return DampedFactor(cholesky(add_diagonal(hessian, ridge + damping)), damping)

    def unexplained(self, white: Vectors) -> Scalars:
        """The norm of the part of a whitened vector that the damping, not the matrix, accounts for."""
        part = self.damping * self.factor.backward(white)
        return jnp.sqrt(dot(part, part))


class Local(NamedTuple):
    """The constraints at an iterate. To whiten a vector is to apply `hessian.factor.forward`."""

    values: Pair
    """The value of each constraint, which is negative inside."""
    loss_normal: Vectors
    """The whitened gradient of the constraint on the loss."""
    ball_normal: Vectors
    """The whitened gradient of the constraint on the norm."""
    hessian: DampedFactor
    """The factored Hessian of the Lagrangian."""


def localise(
    excess: Scalars, gradient: Vectors, hessian: Matrices, theta: Vectors, bound: Scalars, dual: Pair
) -> Local:
    """The constraints at theta, given the loss above the centre's and its derivatives, all over the threshold."""
    damped = DampedFactor.of(dual[LOSS] * hessian, dual[BALL] / bound**2)
    return Local(
        values=jnp.stack([excess - 1, (dot(theta, theta) / bound**2 - 1) / 2]),
        loss_normal=damped.factor.forward(gradient),
        ball_normal=damped.factor.forward(theta / bound**2),
        hessian=damped,
    )


def direction(local: Local, point: Iterate, residual: Vectors) -> tuple[Iterate, Scalars]:
    """The Newton direction, centred by Mehrotra's rule, and the longest step that keeps slacks and duals positive.

    `residual` is the whitened gradient of the Lagrangian. The system is solved for the two duals, since the usual
    matrix for theta grows singular as a slack vanishes. With a and b for the two normals, its matrix is

        [[a·a, a·b], [a·b, b·b]] + diag(slack / dual).
    """
    a = local.loss_normal
    b = local.ball_normal
    slack = point.slack
    dual = point.dual
    ratio = slack / dual
    aa = dot(a, a)
    ab = dot(a, b)
    bb = dot(b, b)
    # The determinant as a sum of non-negative terms, which survives normals that are nearly parallel.
    across = b - jnp.where(aa > 0, ab / aa, 0) * a
    determinant = aa * dot(across, across) + ratio[LOSS] * (bb + ratio[BALL]) + ratio[BALL] * aa
    base = jnp.stack([dot(a, residual), dot(b, residual)]) + local.values

    def aim_at(product: Pair) -> tuple[Pair, Pair, Scalars]:
        """The changes in slack and dual that aim at slack·dual = product, and the length at which one reaches 0."""
        right = base + product / dual
        for_loss = (bb + ratio[BALL]) * right[LOSS] - ab * right[BALL]
        for_ball = (aa + ratio[LOSS]) * right[BALL] - ab * right[LOSS]
        dual_change = jnp.stack([for_loss, for_ball]) / determinant
        slack_change = product / dual - slack - ratio * dual_change
        fastest_fall = jnp.maximum(-slack_change / slack, -dual_change / dual).max(axis=0)
        return slack_change, dual_change, 1 / jnp.maximum(fastest_fall, 1e-6)

    # The predictor aims at a gap of 0. The less of the gap it would close, the more the real step is centred.
    gap = dot(slack, dual)
    slack_change, dual_change, room = aim_at(jnp.zeros_like(slack))
    room = jnp.minimum(room, 1)
    predicted_gap = dot(slack + room * slack_change, dual + room * dual_change)
    centring = jnp.clip((predicted_gap / gap) ** 3, 0.01, 1)

    # The gap must not close faster than the residual does, or the iterate sticks to the curved boundary.
    target = jnp.maximum(centring * gap / 2, jnp.minimum(gap / 2, 0.1 * dot(residual, residual)))
    slack_change, dual_change, room = aim_at(jnp.stack([target, target]))
    step = local.hessian.factor.backward(residual - dual_change[LOSS] * a - dual_change[BALL] * b)
    return Iterate(step, slack_change, dual_change), jnp.minimum(_TO_BOUNDARY * room, 1)
