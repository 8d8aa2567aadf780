"""The analytic method of Flynn, Reeb, Kandemir and Peters (2023)."""

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax.policies.parts.regression import PAPER, Regression, mixture_ridge, noise_allowance
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import check_bounds


class AMMUCB(Policy):
    """Optimism over a ridge regression's ellipsoid, with a radius from a martingale mixture (Flynn et al. 2023).

    The squared radius is sigma²·(ln det(V/ridge) + 2·ln(1/delta)) + ridge·S², which is less than `OFUL`'s at the same
    ridge. The ridge is sigma² by default. That value is unconfirmed: it was not checked against the paper.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius of the confidence set. 1 is the paper's value, and less explores less.
        ridge: The weight of the regression's penalty. For arms of norm at most 1, the default is sigma².
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope(PAPER, "K·d² + d³", arms=scope.FINITE, proven_families=scope.LINEAR)
    check = check_bounds

    def init(self, problem: Problem, key: PRNGKeyArray) -> Regression:
        return Regression.empty(problem.dim)

    def select(
        self, problem: Problem, state: Regression, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Regression, Decision]:
        return state, Decision(arm=self.confidence_set(problem, state).best(observation.arms, key))

    def update(self, problem: Problem, state: Regression, feedback: Feedback, key: PRNGKeyArray) -> Regression:
        return state.add(feedback.arm.features, feedback.reward)

    def confidence_set(self, problem: Problem, state: Regression) -> Ellipsoid:
        ridge = mixture_ridge(problem, self.ridge)
        square = noise_allowance(problem, state, ridge, self.delta) + ridge * problem.norm_bound**2
        return Ellipsoid(state.theta(ridge), state.gram.matrix(ridge), self.scale * jnp.sqrt(square))
