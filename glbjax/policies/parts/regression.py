"""Ridge regression, kept as running sums."""

from typing import NamedTuple

from jaxtyping import Array, ArrayLike

from glbjax._backend.summation import RunningSum
from glbjax.policies.widths import Gram
from glbjax.solvers.kernels.linalg import solved


class Regression(NamedTuple):
    gram: Gram
    moment: RunningSum
    """Σ y·x."""

    @staticmethod
    def empty(dim: int) -> "Regression":
        return Regression(Gram.empty(dim), RunningSum.zeros((dim,)))

    def add(self, x: Array, y: Array, weight: ArrayLike = 1.0) -> "Regression":
        return Regression(self.gram.add(x, weight), self.moment.add(weight * y * x))

    def theta(self, ridge: ArrayLike, shift: ArrayLike = 0.0) -> Array:
        return solved(self.gram.matrix(ridge), self.moment.value + shift)
