"""What the two policies of Faury, Abeille, Jun and Calauzènes (2022) share, chiefly the learner of their code."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from glbjax._backend.summation import RunningSum
from glbjax.core.records import Feedback, Problem
from glbjax.core.sets import Ellipsoid
from glbjax.policies.parts.constants import Constants
from glbjax.policies.widths import Gram
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.online import implicit_step

PAPER = "Faury, Abeille, Jun and Calauzènes (2022)"


def nu(t: Array, delta: ArrayLike) -> Array:
    return 0.5 + 2 * jnp.log(2 * jnp.sqrt(1 + t / 4) / delta)


class CodeLearner(NamedTuple):
    """The learner of the authors' code, with exact steps, and without its abort."""

    estimate: Estimate
    balanced: Estimate
    gram: Gram
    excess: RunningSum

    @staticmethod
    def first(dim: int) -> "CodeLearner":
        return CodeLearner(Estimate.zeros(dim), Estimate.zeros(dim), Gram.empty(dim), RunningSum.zeros())

    def add(self, problem: Problem, feedback: Feedback, ridge: ArrayLike | None) -> "CodeLearner":
        c, x, bound = Constants.of(problem), feedback.arm.features, jnp.asarray(problem.norm_bound, float)
        matrix = self.gram.matrix(c.paper_ridge(ridge, 1.0) * c.unit)
        moved = implicit_step(self.estimate.theta, matrix, bound, x, jnp.array([0, 1, feedback.reward]))
        balanced = implicit_step(moved.theta, matrix, bound, x, jnp.array([0.0, 2, 1]))
        z, apart = x @ moved.theta, balanced.theta - moved.theta
        loss = problem.family.loss_change(z, x @ apart, feedback.count, feedback.reward)
        excess = 2 * (1 + c.bound) * loss - jnp.sqrt(jnp.abs(apart @ matrix @ apart)) / 2
        return CodeLearner(moved, balanced, self.gram.add(x, problem.family.curvature(z)), self.excess.add(excess))

    def ellipsoid(self, problem: Problem, ridge: ArrayLike | None, delta: ArrayLike) -> Ellipsoid:
        c = Constants.of(problem)
        root = jnp.sqrt(ridge := c.paper_ridge(ridge, 1.0))
        noise = root / 2 + 2 / root * jnp.log(2 * jnp.sqrt(1 + self.gram.t / (4 * ridge)) / delta)
        square = 2 * ridge * c.bound**2 + (1 + c.bound) ** 2 * noise + self.excess.value
        return Ellipsoid(self.estimate.theta, self.gram.matrix(ridge * c.unit), jnp.sqrt(jnp.maximum(square, 0)))
