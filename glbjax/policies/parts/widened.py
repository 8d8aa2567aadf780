"""The state of a policy that adds to its fit a width in the norm of the plain Gram matrix."""

from typing import NamedTuple

from jaxtyping import ArrayLike, PRNGKeyArray

from glbjax.protocol import Arm, ArmSet, Ellipsoid, Estimate, Feedback, Gram, History, Problem
from glbjax.protocol.constants import Constants


class Widened(NamedTuple):
    fit: Estimate
    history: History
    gram: Gram
    """Σ x xᵀ."""

    @staticmethod
    def start(problem: Problem) -> "Widened":
        return Widened(Estimate.zeros(problem.dim), problem.history(), Gram.empty(problem.dim))

    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> "Widened":
        return Widened(self.fit, self.history.add(feedback, weight), self.gram.add(feedback.arm.features, weight))


def most_promising(problem: Problem, ellipsoid: Ellipsoid, arms: ArmSet, key: PRNGKeyArray) -> Arm:
    """The arm with the greatest fitted mean plus L times its width in the ellipsoid."""
    bonus = Constants.of(problem).curvature * ellipsoid.widths(arms.rows)
    return arms.argmax(problem.family.mean(arms.rows @ ellipsoid.center) + bonus, key)
