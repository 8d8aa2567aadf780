"""How well the least explored direction is explored."""

from typing import ClassVar

from jaxtyping import Array

from glbjax.protocol import Gram, Metric, Problem, Step
from glbjax.solvers.kernels.spectrum import eigenvalues


class SmallestEigenvalue(Metric):
    """The smallest eigenvalue of Σ x xᵀ over the pulls so far, with no ridge.

    A recorded round inside a jump reads the value from before the jump. In float32 it is known to about 10⁻⁷ of the
    largest eigenvalue.
    """

    prefers: ClassVar[str | None] = "greatest"

    def init(self, problem: Problem) -> Gram:
        return Gram.empty(problem.dim)

    def update(self, total: Gram, step: Step) -> Gram:
        return total.add(step.arm.features, step.count)

    def read(self, total: Gram) -> Array:
        return eigenvalues(total.matrix())[0]
