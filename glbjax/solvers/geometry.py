"""Points inside a sublevel set of the loss, and ellipsoids around it. They bound the index of every arm.

The first bounds come from the quadratic model of the loss.
A weighted sum of the model's constraint and the ball's is one ellipsoid. The right weight differs between the arms,
since the ball cuts off more of the set in some directions than in others, so a few weights are tried.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from glbjax._backend.tracing import TOLERANCE, tolerance
from glbjax.solvers.ball import distance_to_sphere
from glbjax.solvers.interior import DampedFactor, Iterate
from glbjax.solvers.kernels.linalg import Matrices, PerArm, Scalars, Vectors, dot, for_each_arm, norm, once
from glbjax.solvers.objective import Loss
from glbjax.solvers.summary import Errors

_CAP_MARGIN = 1e-4
"""Room for rounding in the bounds from a cap."""
_USEFUL_ERROR = 0.05
"""A summary is used only where it knows the loss to this share of the threshold."""
_CENTER_ERROR = 0.1
"""The standard errors by which a summary's gradient at the centre may be wrong."""
_SPENT_CURVATURE = 0.1
"""The share of the curvature that is given up to cover the error in a summary's gradient."""


class Doubt(NamedTuple):
    """What the errors of a summary cost the bounds, in thresholds. Where the rows were read, they cost nothing."""

    excess: Scalars
    """How much higher the loss may be."""
    room: Scalars
    """How much lower the loss may be, with what an error in its gradient can add to that."""
    flatness: Scalars
    """The factor by which the loss may be flatter."""


class Geometry:
    """A block of sets {‖theta‖ <= bound : loss(theta) - loss(center) <= threshold}, with the arms to bound.

    A `move` is theta less the centre. The loss is measured in thresholds, so the set ends where it has risen by 1.

    Attributes:
        gradient: The loss's gradient at the centre.
        hessian: The loss's Hessian at the centre.
        center_errors: How wrong a summary may have made those two.
        longest: The greatest norm of a pulled arm.
        tilt: M times that, so that M·|x·move| <= tilt·‖move‖ on every row.
        spread: A bound on M·|x·move| over the set and the data.
    """

    def __init__(
        self,
        loss: Loss,
        arms: Float[Array, "arms dim seeds"],
        center: Vectors,
        threshold: Scalars,
        bound: Scalars,
    ) -> None:
        self.loss = loss
        self.arms = arms
        self.center = center
        self.threshold = threshold
        self.bound = bound
        self.eps = jnp.finfo(center.dtype).eps
        self.longest = loss.longest_row()
        self.tilt = loss.family.concordance_within(bound * self.longest) * self.longest
        gradient, hessian, self.center_errors = loss.derivatives(center, jnp.ones(bound.shape, bool), _CENTER_ERROR)
        self.gradient = gradient / threshold
        self.hessian = hessian / threshold
        self.spread = self._spread()

    def _spread(self) -> Scalars:
        """A bound on M·|x·(theta - center)| over the set and the data.

        With r for that quantity, self-concordance gives loss(theta) - loss(center) >= ‖theta - center‖²_H / (2 + r).
        The norm bound limits the move as well, and together they give a quadratic inequality for r.
        """
        model = DampedFactor.of(self.hessian, 1 / self.bound**2).factor
        identity = jnp.broadcast_to(jnp.eye(len(self.center))[..., None], self.hessian.shape)
        trace = self.tilt**2 * (for_each_arm(model.forward, identity) ** 2).sum(axis=(0, 1))
        room = 0.01 * max(1, tolerance(self.center.dtype) / TOLERANCE)  # for a centre that is only nearly the minimiser
        if self.center_errors is not None:
            trace *= 1 + self.center_errors.hessian
            room *= 5  # a fit from a summary uses more of its tolerance
        level = 1 + room + room / self.threshold
        linear = trace * level
        constant = trace * (2 * level + (1 + norm(self.center) / self.bound) ** 2)
        root = (linear + jnp.sqrt(linear**2 + 4 * constant)) / 2
        return jnp.fmin(root, self.tilt * (self.bound + norm(self.center)))

    def scores(self, theta: Vectors) -> PerArm:
        """x·theta for each arm."""
        return (self.arms * theta).sum(axis=1)

    def expansion(self, move: Vectors, wanted: Array, exact: Array) -> tuple[Scalars, Vectors, Matrices, Errors | None]:
        """The loss at center + move less that at the centre, and the gradient and the Hessian there.

        The seeds marked in `exact` read their rows. The errors are in the loss's own units.
        """
        allowed = jnp.where(exact, 0, _USEFUL_ERROR * self.threshold)
        excess, gradient, hessian, errors = self.loss.expansion(self.center, move, wanted, allowed)
        return excess / self.threshold, gradient / self.threshold, hessian / self.threshold, errors

    def doubt(self, move: Vectors, errors: Errors | None) -> Doubt:
        """What these errors at center + move cost.

        Over a distance s, in standard errors, a gradient that is wrong by e lowers the loss by at most e·s. With f for
        the flatness and k for the share of curvature that is spent, that is at most k·s²/(2f) + f·e²/(2k).
        """
        if errors is None:
            return Doubt(jnp.zeros(()), jnp.zeros(()), jnp.ones(()))
        from_gradient = self.flatness(move) * errors.gradient**2 / (2 * _SPENT_CURVATURE)
        spent = jnp.where(errors.gradient > 0, _SPENT_CURVATURE, 0)
        return Doubt(
            excess=errors.value / self.threshold,
            room=(errors.value + from_gradient) / self.threshold,
            flatness=(1 + errors.hessian) / (1 - spent),
        )

    def member(self, move: Vectors, excess: Scalars) -> Vectors:
        """A point of the set on the segment from the centre to center + move, where the loss has risen by `excess`."""
        # The loss is convex, so along this share of the move it rises by at most 1.
        share_for_loss = 1 / jnp.maximum(excess, 1)
        share_for_ball = jnp.fmin(distance_to_sphere(self.center, move, self.bound * (1 + 4 * self.eps)), 1)
        return self.center + move * jnp.minimum(share_for_loss, share_for_ball)

    def flatness(self, move: Vectors) -> Scalars:
        """Between center + move and any point of the set, the loss curves by at least 1/this of its Hessian there."""
        nearby = 1 + (self.spread + self.tilt * norm(move)) / 2
        farthest = jnp.maximum(self.bound, norm(self.center + move))
        return jnp.fmin(nearby, self.loss.family.flatness(self.longest * farthest))

    def upper_bounds(
        self, move: Vectors, hessian: DampedFactor, normal: Vectors, room: Scalars, flatness: Scalars
    ) -> PerArm:
        """Upper bounds on the indices, from a weighted sum of the two constraints, which holds all over the set.

        At center + move that sum has the value -room, this Hessian, and the whitened gradient `normal`.
        """
        theta = self.center + move
        white = for_each_arm(hessian.factor.forward, self.arms)
        radius = jnp.sqrt(2 * flatness * room + flatness**2 * dot(normal, normal)) * (1 + 8 * self.eps)
        lengths = once(norm(white), self.arms)
        normal, radius, flatness = once((normal, radius, flatness), self.arms)
        bounds = self.scores(theta) + radius * lengths - flatness * (white * normal).sum(axis=1)
        # Damping is not real curvature. What it accounts for is bounded by the ball instead.
        farthest = white - (flatness * lengths / radius)[:, None] * normal
        leftover = norm(hessian.damping * for_each_arm(hessian.factor.backward, farthest))
        return once(bounds + leftover * (self.bound + norm(theta)), self.arms)

    def cap_bounds(self, move: Vectors, excess: Scalars, gradient: Vectors) -> PerArm:
        """Upper bounds on the indices, from the cap that the loss's tangent plane at center + move cuts off the ball.

        They need no bound on the curvature, so they are the tighter ones while the set is wide.
        """
        steepness = norm(gradient)
        normal = gradient / steepness
        height = dot(normal, self.center + move) + (1 + _CAP_MARGIN - excess) / steepness
        along = self.scores(normal)
        squares = (self.arms**2).sum(axis=1)
        across = jnp.sqrt(squares * (1 + _CAP_MARGIN) - along**2)
        rim = jnp.sqrt(self.bound**2 * (1 + _CAP_MARGIN) - height**2)
        # Where the arm's pole is in the cap, the plane says nothing.
        return jnp.where(self.bound * along > height * jnp.sqrt(squares), along * height + across * rim, jnp.inf)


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
