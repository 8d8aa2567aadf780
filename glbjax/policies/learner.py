"""The state of an online Newton method."""

from typing import NamedTuple

from glbjax.policies.widths import Gram
from glbjax.solvers.estimate import Estimate


class Learner(NamedTuple):
    estimate: Estimate
    gram: Gram

    @staticmethod
    def first(dim: int) -> "Learner":
        return Learner(Estimate.zeros(dim), Gram.empty(dim))
