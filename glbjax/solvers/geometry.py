"""Points inside a sublevel set of the loss, and ellipsoids around it. They bound the index of every arm."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from glbjax._backend.precision import TOLERANCE, tolerance
from glbjax.solvers.ball import distance_to_sphere
from glbjax.solvers.interior import DampedFactor
from glbjax.solvers.kernels.layout import Matrices, PerArm, Scalars, Vectors, dot, for_each_arm, norm, once
from glbjax.solvers.loss import Loss
from glbjax.solvers.taylor import Errors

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
