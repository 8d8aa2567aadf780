"""What the policies of Faury, Abeille, Jun and Calauzènes (2022) share, chiefly the method of their code."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from glbjax._backend.summation import RunningSum
from glbjax.protocol import Ellipsoid, Estimate, Feedback, Gram, Problem
from glbjax.protocol.constants import Constants
from glbjax.solvers.online import implicit_step

PAPER = "Faury, Abeille, Jun and Calauzènes (2022)"


def nu(t: Array, delta: ArrayLike) -> Array:
    """The paper's nu_t(delta)."""
    return 0.5 + 2 * jnp.log(2 * jnp.sqrt(1 + t / 4) / delta)


class CodeState(NamedTuple):
    """The method of the authors' code, with exact steps, and without its abort."""

    estimate: Estimate
    balanced: Estimate
    """The step for one reward of 0 and one of 1."""
    gram: Gram
    excess: RunningSum
    """The data-dependent part of the squared radius."""

    @staticmethod
    def start(dim: int) -> "CodeState":
        return CodeState(Estimate.zeros(dim), Estimate.zeros(dim), Gram.empty(dim), RunningSum.zeros())

    @property
    def theta(self) -> Array:
        return self.estimate.theta

    def add(self, problem: Problem, feedback: Feedback, ridge: ArrayLike | None) -> "CodeState":
        constants = Constants.of(problem)
        x = feedback.arm.features
        bound = jnp.asarray(problem.norm_bound, float)
        matrix = self.gram.matrix(constants.paper_ridge(ridge, 1.0) * constants.unit)
        moved = implicit_step(self.theta, matrix, bound, x, jnp.array([0, 1, feedback.reward]))
        balanced = implicit_step(moved.theta, matrix, bound, x, jnp.array([0.0, 2, 1]))

        z = x @ moved.theta
        apart = balanced.theta - moved.theta
        loss = problem.family.loss_change(z, x @ apart, feedback.count, feedback.reward)
        excess = 2 * (1 + constants.bound) * loss - jnp.sqrt(jnp.abs(apart @ matrix @ apart)) / 2
        return CodeState(moved, balanced, self.gram.add(x, problem.family.curvature(z)), self.excess.add(excess))

    def ellipsoid(self, problem: Problem, ridge: ArrayLike | None, delta: float, scale: float) -> Ellipsoid:
        """The code's set, with its radius times `scale`."""
        constants = Constants.of(problem)
        ridge = constants.paper_ridge(ridge, 1.0)
        root = jnp.sqrt(ridge)
        noise = root / 2 + 2 / root * jnp.log(2 * jnp.sqrt(1 + self.gram.t / (4 * ridge)) / delta)
        square = 2 * ridge * constants.bound**2 + (1 + constants.bound) ** 2 * noise + self.excess.value
        radius = scale * jnp.sqrt(jnp.maximum(square, 0))
        return Ellipsoid(self.theta, self.gram.matrix(ridge * constants.unit), radius)
