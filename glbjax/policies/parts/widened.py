"""The state of a policy that adds to its fit a width in the norm of the plain Gram matrix."""

from typing import NamedTuple

from jaxtyping import ArrayLike

from glbjax.core.history import History
from glbjax.core.matrices import Gram
from glbjax.core.problem import Problem
from glbjax.core.records import Feedback
from glbjax.solvers.estimate import Estimate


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
