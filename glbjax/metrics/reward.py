"""The rewards that were won."""

from typing import ClassVar

from jaxtyping import Array

from glbjax._backend.summation import RunningSum
from glbjax.protocol import Metric, Problem, Step


class Reward(Metric):
    """The sum of the rewards so far, as they were drawn.

    A jump draws only the sum of its rewards. A recorded round inside it gets its share of that sum, which has the
    right mean, but varies less than the rewards up to that round would.
    """

    prefers: ClassVar[str | None] = "greatest"
    within_jump: ClassVar[str] = "linear"

    def init(self, problem: Problem) -> RunningSum:
        return RunningSum.zeros()

    def update(self, total: RunningSum, step: Step) -> RunningSum:
        return total.add(step.reward)

    def read(self, total: RunningSum) -> Array:
        return total.value
