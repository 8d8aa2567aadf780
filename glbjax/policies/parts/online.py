"""The state of an online Newton method."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from glbjax.protocol import Estimate, Feedback, Gram, Problem
from glbjax.solvers.online import projected_step


class OnlineNewton(NamedTuple):
    estimate: Estimate
    gram: Gram
    """The matrix in whose norm the steps are taken, less its ridge."""

    @staticmethod
    def start(dim: int) -> "OnlineNewton":
        return OnlineNewton(Estimate.zeros(dim), Gram.empty(dim))

    def mirrored(self, problem: Problem, feedback: Feedback, step_size: Array, ridge: Array) -> "OnlineNewton":
        """The state after the step of mirror descent of Zhang, Xu, Zhao and Sugiyama (2025)."""
        family = problem.family
        rate = step_size / family.dispersion
        x = feedback.arm.features
        z = x @ self.estimate.theta

        gradient = rate * family.residual(z, feedback.count, feedback.reward) * x
        matrix = self.gram.matrix(ridge) + rate * family.curvature(z) * jnp.outer(x, x)
        moved = projected_step(self.estimate.theta, gradient, matrix, jnp.asarray(problem.norm_bound))
        return OnlineNewton(moved, self.gram.add(x, family.curvature(x @ moved.theta) / family.dispersion))
