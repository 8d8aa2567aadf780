"""The metrics that a run records on request."""

import jax.numpy as jnp
from jaxtyping import Array

from glbjax.protocol import Feedback, Gram, History, Metric, Policy, Problem, RunningSum, Step, fields
from glbjax.protocol.matrices import eigenvalues


class EstimationError(Metric):
    """‖estimate - theta*‖, for the estimate that the round's choice was based on.

    It is NaN for a policy that keeps no estimate, and in an environment that has no theta*.
    """

    prefers = "least"

    def measure(self, total: None, step: Step) -> Array:
        return jnp.linalg.norm(step.estimate - step.theta)


class Pulls(Metric):
    """The pulls of each arm so far, along the dimension `arm`.

    Where the arms change, it counts the pulls of each row of the set. Where an action has several items, it counts each
    of them. It is NaN on the unit ball.
    """

    axes = ("arm",)
    within_jump = "linear"

    def init(self, problem: Problem) -> Array:
        return jnp.zeros((), int)

    def update(self, total: Array, step: Step) -> Array:
        return total + jnp.where(step.arms.chosen(step.arm), step.count.astype(int), 0)


class Reward(Metric):
    """The sum of the rewards so far, as they were drawn. Of any other outcome, it sums what that is worth.

    A jump draws only the sum of its rewards. A recorded round inside it gets its share of that sum, which has the
    right mean, but varies less than the rewards up to that round would.
    """

    prefers = "greatest"
    within_jump = "linear"

    def init(self, problem: Problem) -> RunningSum:
        return RunningSum.zeros()

    def update(self, total: RunningSum, step: Step) -> RunningSum:
        return total.add(step.reward)

    def read(self, total: RunningSum) -> Array:
        return total.value


class SimpleRegret(Metric):
    """The best mean on offer, minus that of the arm which is best under the policy's estimate.

    Ties are broken at random. The arm is wrong wherever the value is above 0.

    Args:
        ridge: If given, the metric makes its own fit to all the rewards so far, with this ridge, so that it also suits
            a policy such as `Uniform`. Otherwise it is NaN for a policy that keeps no estimate.
    """

    ridge: float | None = fields.positive("ridge", None)
    prefers = "least"

    def obstacle_to_jumps(self, policy: Policy) -> str | None:
        return None if self.ridge is None else "SimpleRegret fits the rewards up to each recorded round"

    def init(self, problem: Problem) -> History | None:
        return None if self.ridge is None else problem.history()

    def update(self, total: History | None, step: Step) -> History | None:
        if total is None:
            return None
        return total.add(step.feedback)

    def measure(self, total: History | None, step: Step) -> Array:
        if total is None or self.ridge is None:
            estimate = step.estimate
        else:
            fit = total.fit(step.problem, ridge=self.ridge)
            estimate = jnp.where(fit.converged, fit.theta, jnp.nan)
        recommended = step.arms.best(estimate, step.key)
        return jnp.where(recommended.valid, step.regret_of(recommended), jnp.nan)


class SmallestEigenvalue(Metric):
    """The smallest eigenvalue of Σ x xᵀ over the pulls so far, with no ridge.

    A recorded round inside a jump reads the value from before the jump. In float32 it is known to about 10⁻⁷ of the
    largest eigenvalue.
    """

    prefers = "greatest"

    def init(self, problem: Problem) -> Gram:
        return Gram.empty(problem.dim)

    def update(self, total: Gram, step: Step) -> Gram:
        def take_in(gram: Gram, row: Feedback) -> Gram:
            return gram.add(row.arm.features, row.count)

        return step.problem.action.each_row(step.feedback, take_in, total)

    def read(self, total: Gram) -> Array:
        return eigenvalues(total.matrix())[0]
