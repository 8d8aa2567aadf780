"""The rarely switching policy of Abbasi-Yadkori, Pál and Szepesvári (2011)."""

from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts.regression import Frozen, Regression, Switching, most_switches
from glbjax.protocol import Arm, ArmSet, Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import check_bounds


class OFULRS(Policy):
    """`OFUL` that solves again only when its information has grown (Abbasi-Yadkori, Pál and Szepesvári 2011).

    It freezes `OFUL`'s ellipsoid in round 1, and again whenever det V has grown by more than a factor 1 + growth. In
    between it keeps its arm, so a run on constant arms jumps. Where the arms change, it plays the greatest index over
    the frozen ellipsoid, whereas the paper freezes the optimistic theta and plays its best arm.

    The rule and the radius are unconfirmed: they were not checked against the paper.

    An arm whose features are all 0 adds no information, so it is kept only until the rounds have grown by that factor.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius of the confidence set. 1 is the paper's value, and less explores less.
        ridge: The weight of the regression's penalty; by default sigma²/S².
        growth: The policy switches once the determinant of its matrix has grown by a factor 1 + growth.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    growth: float = fields.positive("growth", 0.5)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope(
        "Abbasi-Yadkori, Pál and Szepesvári (2011)",
        "d²; rarely K·d² + d³",
        arms=scope.FINITE,
        proven_families=scope.LINEAR,
    )
    check = check_bounds

    def init(self, problem: Problem, key: PRNGKeyArray) -> Switching:
        return Switching.start(problem.dim)

    def select(
        self, problem: Problem, state: Switching, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Switching, Decision]:
        def ellipsoid_of(regression: Regression) -> Ellipsoid:
            return regression.ellipsoid(problem, self.ridge, self.delta, self.scale)

        def choose(frozen: Frozen, arms: ArmSet, tie_key: PRNGKeyArray) -> Arm:
            return frozen.ellipsoid.best(arms, tie_key)

        return state.select(problem, observation.arms, self.growth, ellipsoid_of, choose, key)

    def update(self, problem: Problem, state: Switching, feedback: Feedback, key: PRNGKeyArray) -> Switching:
        return state.add(feedback)

    def confidence_set(self, problem: Problem, state: Switching) -> Ellipsoid:
        return state.frozen.ellipsoid

    def repeats(self, problem: Problem, state: Switching, decision: Decision) -> Array:
        return state.repeats(decision, self.growth)

    def expected_decisions(self, problem: Problem) -> float:
        return most_switches(problem, self.growth)
