"""Algorithm 3 in Liu (2023)."""

import jax
from jaxtyping import PRNGKeyArray

from glbjax.policies.parts.regression import Regression
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import check_bounds


class LinTS(Policy):
    """Linear Thompson sampling: a normal draw with the shape and radius of `OFUL`'s ellipsoid.

    That radius is unconfirmed: it was not checked against the paper.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the standard deviation of the draw. At 0 the policy is greedy.
        ridge: The weight of the regression's penalty; by default sigma²/S².
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    plays = ("arms", "lists", "slates")
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope("Abeille and Lazaric (2017), as in Liu (2023)", "K·d + d³", proven_families=scope.LINEAR)
    check = check_bounds

    def init(self, problem: Problem, key: PRNGKeyArray) -> Regression:
        return Regression.empty(problem.dim)

    def select(
        self, problem: Problem, state: Regression, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Regression, Decision]:
        noise_key, tie_key = jax.random.split(key)
        drawn = self.confidence_set(problem, state).draw(noise_key)
        return state, Decision(arm=observation.arms.best(drawn, tie_key))

    def update(self, problem: Problem, state: Regression, feedback: Feedback, key: PRNGKeyArray) -> Regression:
        return state.told(problem, feedback)

    def confidence_set(self, problem: Problem, state: Regression) -> Ellipsoid:
        return state.ellipsoid(problem, self.ridge, self.delta, self.scale)
