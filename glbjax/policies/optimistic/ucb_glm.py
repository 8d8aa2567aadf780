"""Li, Lu and Zhou (2017)."""

import math

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax.policies.parts.widened import PAPER, Widened, noise_times_kappa, small_ridge
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope, when
from glbjax.protocol.constants import check_kappa


class UCBGLM(Policy):
    """Optimism over an ellipsoid around the fit, after a warm-up of random arms (Li, Lu and Zhou 2017).

    The index is x·theta + alpha·‖x‖, in the norm of the inverse of V = ridge·I + Σ x xᵀ, with alpha =
    sigma·kappa·√(d·ln(1 + 2T/d)/2 + ln(1/delta)). Here kappa is taken over scores of up to S + 1. That alpha is
    unconfirmed: it was not checked against the paper.

    The paper has no ridge, and gives the warm-up's length only up to a constant.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the width of the confidence bound. 1 is the paper's value, and less explores less.
        ridge: The weight of the fit's penalty. For arms of norm at most 1, the default is 0.001.
        warmup: Rounds of random arms at the start; by default 5 for each feature.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope(PAPER, "fit", scope.WHOLE_LINE, scope.FINITE, scope.SUBGAUSSIAN)
    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> Widened:
        return Widened.start(problem)

    def select(
        self, problem: Problem, state: Widened, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Widened, Decision]:
        arms = observation.arms
        ridge = small_ridge(problem, self.ridge) / problem.family.dispersion  # the paper's loss has g = 1
        state = state._replace(fit=state.history.fit(problem, state.fit, ridge=ridge))
        warmup = 5 * problem.dim if self.warmup is None else self.warmup
        optimistic = self.confidence_set(problem, state).best(arms, key)
        return state, Decision(arm=when(observation.t <= warmup, lambda: arms.random(key), optimistic))

    def update(self, problem: Problem, state: Widened, feedback: Feedback, key: PRNGKeyArray) -> Widened:
        return state.add(feedback)

    def confidence_set(self, problem: Problem, state: Widened) -> Ellipsoid:
        log = problem.dim / 2 * math.log1p(2 * problem.horizon / problem.dim) - jnp.log(self.delta)
        alpha = noise_times_kappa(problem) * jnp.sqrt(log)
        return Ellipsoid(state.fit.theta, state.gram.matrix(small_ridge(problem, self.ridge)), self.scale * alpha)
