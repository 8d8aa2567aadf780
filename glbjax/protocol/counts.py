"""The history of a fixed, finite arm set. A round costs the same however many came before."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from glbjax._backend.summation import RunningSum
from glbjax.protocol.history import AnyProblem, History
from glbjax.protocol.records import Feedback
from glbjax.protocol.windows import CountWindow
from glbjax.solvers.kernels.rows import Rows


class Counts(History):
    """Pulls and reward sums per arm. The features stay in the problem, where seeds can share them."""

    sums: Float[Array, "arms 4"]
    """Each arm's count and reward sum, then the excess of each as a `RunningSum`."""

    @staticmethod
    def empty(n_arms: int) -> "Counts":
        return Counts(jnp.zeros((n_arms, 4)))

    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> "Counts":
        # A write past the end is dropped.
        index = jnp.where(weight == 0, len(self.sums), feedback.arm.index)
        old = self.sums[index]
        new = RunningSum(old[:2], old[2:]).add(jnp.stack([feedback.count, feedback.reward]) * weight)
        return Counts(self.sums.at[index].set(jnp.concatenate(new), mode="drop"))

    def rows(self, problem: AnyProblem) -> Rows:
        assert problem.arms is not None
        return Rows(problem.arms.rows.T, self.sums[:, 0], self.sums[:, 1])

    def discounted(self, factor: ArrayLike) -> "Counts":
        return Counts(self.sums * factor)

    def windowed(self, size: int) -> History:
        return CountWindow.empty(self, len(self.sums), size)
