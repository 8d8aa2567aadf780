"""What the quadratic model of the loss says about each arm, before the optimistic solve takes its first step.

A weighted sum of the model's constraint and the ball's is one ellipsoid. The right weight differs between the arms,
since the ball cuts off more of the set in some directions than in others, so a few weights are tried.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from glbjax.solvers.geometry import Geometry
from glbjax.solvers.interior import DampedFactor, Iterate
from glbjax.solvers.kernels.layout import PerArm, dot, for_each_arm, norm, once

_BALL_WEIGHTS = (0.05, 1.0, 5.0, 25.0)
_FIRST_SLACK = 0.02
_CAUTIOUS_SLACK = 0.3


class FirstBounds(NamedTuple):
    upper: PerArm
    """A bound on each arm's index."""
    guess: PerArm
    """Each arm's index by the model. It only decides which arm is worked on first."""
    moves: Float[Array, "arms dim seeds"]
    """Where the model has each arm's best point, less the centre."""
    duals: Float[Array, "arms 2 seeds"]
    """The model's Lagrange multipliers there, for the arm's unit vector."""

    def start(self, current: Array, cautious: Array) -> Iterate:
        """The first iterate for the arm that `current`, of shape (arms, seeds), marks.

        The seeds marked in `cautious` trust the model less, which is slower where the model is good.
        """
        move = jnp.where(current[:, None], self.moves, 0).sum(axis=0)
        dual = jnp.where(current[:, None], self.duals, 0).sum(axis=0)
        slack = jnp.where(cautious, _CAUTIOUS_SLACK, _FIRST_SLACK * dual.min(axis=0) / dual)
        return Iterate(move, slack, jnp.where(cautious, dual.max(axis=0), dual))


def _with_weight(geometry: Geometry, weight: Array) -> FirstBounds:
    """The bounds from the one ellipsoid in which the ball has this weight."""
    center = geometry.center
    hessian = DampedFactor.of(geometry.hessian, weight / geometry.bound**2)
    loss_normal = hessian.factor.forward(geometry.gradient)
    ball_normal = hessian.factor.forward(weight * center / geometry.bound**2)
    ball_room = weight * (1 - dot(center, center) / geometry.bound**2) / 2

    white = for_each_arm(hessian.factor.forward, geometry.arms)
    lengths = norm(white)
    normal = loss_normal + ball_normal
    radius = jnp.sqrt(2 * (1 + ball_room) + dot(normal, normal))
    guess = geometry.scores(center) + radius * lengths - (white * normal).sum(axis=1)
    moves = for_each_arm(hessian.factor.backward, white * (radius / lengths)[:, None] - normal)
    dual = lengths / radius / norm(geometry.arms)

    # The loss may be flatter than its model, but the ball is not. So here its weight is divided by the flatness.
    no_move = jnp.zeros_like(center)
    doubt = geometry.doubt(no_move, geometry.center_errors)
    flatness = geometry.flatness(no_move) * doubt.flatness
    room = 1 + doubt.room + ball_room / flatness
    upper = geometry.upper_bounds(no_move, hessian, loss_normal + ball_normal / flatness, room, flatness)
    return FirstBounds(upper, guess, moves, jnp.stack([dual, weight * dual], axis=1))


def _within_ball(geometry: Geometry, moves: Array) -> Array:
    """The moves, shortened to end in the ball. An arm's pole, its best point of the ball, is taken if it fits."""
    theta = geometry.center + moves
    theta *= jnp.minimum(1, geometry.bound / norm(theta))[:, None]
    to_pole = geometry.bound * geometry.arms / norm(geometry.arms)[:, None] - geometry.center
    mean_slope = geometry.gradient + (geometry.hessian * to_pole[:, None]).sum(axis=2) / 2
    pole_fits = (to_pole * mean_slope).sum(axis=1) <= 1
    return jnp.where(pole_fits[:, None], to_pole, theta - geometry.center)


def first_bounds(geometry: Geometry) -> FirstBounds:
    """For each arm, the best of what the weights give."""
    weights = jnp.array(_BALL_WEIGHTS, geometry.center.dtype)

    def include(number: Array, best: FirstBounds) -> FirstBounds:
        new = _with_weight(geometry, weights[number])
        tighter = once((number == 0) | (new.guess < best.guess), geometry.arms)
        return FirstBounds(
            upper=jnp.fmin(best.upper, new.upper),
            guess=jnp.where(tighter, new.guess, best.guess),
            moves=jnp.where(tighter[:, None], new.moves, best.moves),
            duals=jnp.where(tighter[:, None], new.duals, best.duals),
        )

    unknown = jnp.full_like(geometry.arms[:, 0], jnp.inf)
    blank = FirstBounds(unknown, unknown, jnp.zeros_like(geometry.arms), jnp.stack([unknown, unknown], axis=1))
    best = lax.fori_loop(0, len(weights), include, blank)
    return best._replace(moves=_within_ball(geometry, best.moves))
