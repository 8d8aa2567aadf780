"""Points inside a sublevel set of the loss, and ellipsoids around it. They bound the index of every arm."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from glbjax.solvers.ball import distance_to_sphere
from glbjax.solvers.interior import DampedFactor, Iterate
from glbjax.solvers.kernels.layout import Matrices, PerArm, Scalars, Vectors, dot, norm
from glbjax.solvers.likelihood import Likelihood

_FIRST_SLACK = 0.3
_FIRST_BALL_WEIGHT = 1e-2
"""The ball's weight in the first ellipsoid. Where the set is small, the ball is best nearly left out."""


class Geometry:
    """A block of sets {‖theta‖ <= bound : loss(theta) - loss(center) <= threshold}, with the arms to bound.

    A `move` is theta less the centre. The loss is measured in thresholds, so the set ends where it has risen by 1.

    Attributes:
        gradient: The loss's gradient at the centre.
        hessian: The loss's Hessian at the centre.
        tilt: M times the greatest norm of a pulled arm, so that M·|x·move| <= tilt·‖move‖ on every row.
        model: The factor of hessian + I / bound².
        spread: A bound on M·|x·move| over the set and the data.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        arms: Float[Array, "arms dim seeds"],
        center: Vectors,
        threshold: Scalars,
        bound: Scalars,
    ) -> None:
        self.likelihood = likelihood
        self.arms = arms
        self.center = center
        self.threshold = threshold
        self.bound = bound
        self.eps = jnp.finfo(center.dtype).eps
        self.tilt = likelihood.family.self_concordance * likelihood.longest_row()
        gradient, hessian = likelihood.derivatives(center)
        self.gradient = gradient / threshold
        self.hessian = hessian / threshold
        # The quadratic models of the loss and the ball, added, make one ellipsoid. It gives each arm's start.
        self.model = DampedFactor.of(self.hessian, 1 / bound**2).factor
        self.spread = self._spread()

    def _spread(self) -> Scalars:
        """A bound on M·|x·(theta - center)| over the set and the data.

        With r for that quantity, self-concordance gives loss(theta) - loss(center) >= ‖theta - center‖²_H / (2 + r).
        The norm bound limits the move as well, and together they give a quadratic inequality for r.
        """
        identity = jnp.broadcast_to(jnp.eye(len(self.center))[..., None], self.hessian.shape)
        trace = self.tilt**2 * (jax.vmap(self.model.forward)(identity) ** 2).sum(axis=(0, 1))
        level = 1.01 + 0.01 / self.threshold  # room for a centre that is only nearly the minimiser
        linear = trace * level
        constant = trace * (2 * level + (1 + norm(self.center) / self.bound) ** 2)
        root = (linear + jnp.sqrt(linear**2 + 4 * constant)) / 2
        return jnp.fmin(root, self.tilt * (self.bound + norm(self.center)))

    def scores(self, theta: Vectors) -> PerArm:
        """x·theta for each arm."""
        return (self.arms * theta).sum(axis=1)

    def expansion(self, move: Vectors) -> tuple[Scalars, Vectors, Matrices]:
        """The loss at center + move less that at the centre, and the gradient and the Hessian there."""
        excess, gradient, hessian = self.likelihood.expansion(self.center, move)
        return excess / self.threshold, gradient / self.threshold, hessian / self.threshold

    def member(self, move: Vectors, excess: Scalars) -> Vectors:
        """A point of the set on the segment from the centre to center + move, where the loss has risen by `excess`."""
        # The loss is convex, so along this share of the move it rises by at most 1.
        share_for_loss = 1 / jnp.maximum(excess, 1)
        share_for_ball = jnp.fmin(distance_to_sphere(self.center, move, self.bound * (1 + 4 * self.eps)), 1)
        return self.center + move * jnp.minimum(share_for_loss, share_for_ball)

    def flatness(self, move: Vectors) -> Scalars:
        """Between center + move and any point of the set, the loss curves by at least 1/this of its Hessian there."""
        return 1 + (self.spread + self.tilt * norm(move)) / 2

    def upper_bounds(self, move: Vectors, hessian: DampedFactor, normal: Vectors, room: Scalars) -> PerArm:
        """Upper bounds on the indices, from a weighted sum of the two constraints, which holds all over the set.

        At center + move that sum has the value -room, this Hessian, and the whitened gradient `normal`.
        """
        theta = self.center + move
        flatness = self.flatness(move)
        white = jax.vmap(hessian.factor.forward)(self.arms)
        radius = jnp.sqrt(2 * flatness * room + flatness**2 * dot(normal, normal)) * (1 + 8 * self.eps)
        bounds = self.scores(theta) + radius * norm(white) - flatness * (white * normal).sum(axis=1)
        # Damping is not real curvature. What it accounts for is bounded by the ball instead.
        leftover = jax.vmap(hessian.unexplained)(white - (flatness * norm(white) / radius)[:, None] * normal)
        return bounds + leftover * (self.bound + norm(theta))

    def first_upper_bounds(self, no_move: Vectors) -> PerArm:
        """`upper_bounds` at the centre. The ball has less weight than in `model`, so this takes its own factor."""
        weight = _FIRST_BALL_WEIGHT
        hessian = DampedFactor.of(self.hessian, weight / self.bound**2)
        normal = hessian.factor.forward(self.gradient + weight * self.center / self.bound**2)
        room = 1 + weight * (1 - dot(self.center, self.center) / self.bound**2) / 2
        return self.upper_bounds(no_move, hessian, normal, room)

    def start(self, x: Vectors) -> Iterate:
        """The iterate that the quadratic model suggests for the unit vector x."""
        # The pole is the best point of the ball, and so the answer if it is in the set.
        to_pole = self.bound * x - self.center
        pole_fits = dot(self.gradient, to_pole) + dot(to_pole, (self.hessian * to_pole).sum(axis=1)) / 2 <= 1
        white = self.model.forward(x)
        normal = self.model.forward(self.gradient + self.center / self.bound**2)
        room = 1 + (1 - dot(self.center, self.center) / self.bound**2) / 2
        dual = norm(white) / jnp.sqrt(2 * room + dot(normal, normal))
        move = self.model.backward(white / dual - normal)
        move = jnp.where(pole_fits, to_pole, move)
        slack = jnp.full((2, len(dual)), _FIRST_SLACK, dual.dtype)
        return Iterate(move, slack, jnp.stack([dual, dual]))
