"""The state of an online Newton method."""

from typing import NamedTuple

from glbjax.core.matrices import Gram
from glbjax.solvers.estimate import Estimate


class OnlineNewton(NamedTuple):
    estimate: Estimate
    gram: Gram
    """The matrix in whose norm the steps are taken, less its ridge."""

    @staticmethod
    def start(dim: int) -> "OnlineNewton":
        return OnlineNewton(Estimate.zeros(dim), Gram.empty(dim))
