"""Abbasi-Yadkori, Pál and Szepesvári (2011)."""

from jaxtyping import PRNGKeyArray

from glbjax.policies.parts.regression import Regression
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import check_bounds


class OFUL(Policy):
    """Optimism over the ridge regression's ellipsoid (Abbasi-Yadkori, Pál and Szepesvári 2011).

    The radius is sigma·√(2·ln(1/delta) + ln det(V/ridge)) + √ridge·S, and the ridge is sigma²/S² by default. The radius
    is unconfirmed: it could not be checked against the paper's text.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius of the confidence set. 1 is the paper's value, and less explores less.
        ridge: The weight of the regression's penalty; by default sigma²/S².
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    plays = ("arms", "lists")
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope(
        "Abbasi-Yadkori, Pál and Szepesvári (2011)", "K·d² + d³", arms=scope.FINITE, proven_families=scope.LINEAR
    )
    check = check_bounds

    def init(self, problem: Problem, key: PRNGKeyArray) -> Regression:
        return Regression.empty(problem.dim)

    def select(
        self, problem: Problem, state: Regression, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Regression, Decision]:
        return state, Decision(arm=self.confidence_set(problem, state).best(observation.arms, key))

    def update(self, problem: Problem, state: Regression, feedback: Feedback, key: PRNGKeyArray) -> Regression:
        return state.told(problem, feedback)

    def confidence_set(self, problem: Problem, state: Regression) -> Ellipsoid:
        return state.ellipsoid(problem, self.ridge, self.delta, self.scale)
