"""What it would cost to stop exploring now."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array

from glbjax import validation
from glbjax.protocol import Feedback, History, Metric, Policy, Problem, Step


class SimpleRegret(Metric):
    """The best mean on offer, less that of the arm which is best under the policy's estimate.

    Ties are broken at random. The arm is wrong wherever the value is above 0.

    Args:
        ridge: If given, the metric makes its own fit to all the rewards so far, with this ridge, so that it also suits
            a policy such as `Uniform`. Otherwise it is NaN for a policy that keeps no estimate.
    """

    ridge: float | None
    prefers: ClassVar[str | None] = "least"

    def __init__(self, *, ridge: float | None = None) -> None:
        self.ridge = None if ridge is None else validation.real("ridge", ridge, minimum=0, strict=True)

    def obstacle_to_jumps(self, policy: Policy) -> str | None:
        return None if self.ridge is None else "SimpleRegret fits the rewards up to each recorded round"

    def init(self, problem: Problem) -> History | None:
        return None if self.ridge is None else problem.history()

    def update(self, total: History | None, step: Step) -> History | None:
        if total is None:
            return None
        return total.add(Feedback(arm=step.arm, reward=step.reward, count=step.count, t=step.t))

    def measure(self, total: History | None, step: Step) -> Array:
        if total is None or self.ridge is None:
            estimate = step.estimate
        else:
            fit = total.fit(step.problem, ridge=self.ridge)
            estimate = jnp.where(fit.converged, fit.theta, jnp.nan)
        recommended = step.arms.best(estimate, step.key)
        return jnp.where(recommended.valid, step.regret_of(recommended), jnp.nan)
