"""The rarely switching linear sampler that Liu (2023) describes."""

from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts.regression import Frozen, Regression, Switching, most_switches
from glbjax.protocol import Arm, ArmSet, Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import check_bounds


class LinTSRS(Policy):
    """`LinTS` that draws again only when its information has grown.

    It draws at the switches of `OFULRS`. In between it keeps its arm, or its draw if the arms change. Liu (2023) gives
    it no constants, so these are `LinTS`'s. It draws seldom, so a `scale` that suits `LinTS` may be too small for it.
    An arm whose features are all 0 adds no information, so it is kept only until the rounds have grown by that factor.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the standard deviation of the draw. At 0 the policy is greedy.
        ridge: The weight of the regression's penalty; by default sigma²/S².
        growth: The policy switches once the determinant of its matrix has grown by a factor 1 + growth.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    growth: float = fields.positive("growth", 0.5)
    paper_scope = scope.Scope("as in Liu (2023)", "d²; rarely K·d + d³", proven_families=scope.LINEAR)
    check = check_bounds

    def init(self, problem: Problem, key: PRNGKeyArray) -> Switching:
        return Switching.start(problem.dim)

    def select(
        self, problem: Problem, state: Switching, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Switching, Decision]:
        def ellipsoid_of(regression: Regression) -> Ellipsoid:
            return regression.ellipsoid(problem, self.ridge, self.delta, self.scale)

        def choose(frozen: Frozen, arms: ArmSet, tie_key: PRNGKeyArray) -> Arm:
            return arms.best(frozen.drawn, tie_key)

        return state.select(problem, observation.arms, self.growth, ellipsoid_of, choose, key)

    def update(self, problem: Problem, state: Switching, feedback: Feedback, key: PRNGKeyArray) -> Switching:
        return state.add(feedback)

    def confidence_set(self, problem: Problem, state: Switching) -> Ellipsoid:
        return state.frozen.ellipsoid

    def repeats(self, problem: Problem, state: Switching, decision: Decision) -> Array:
        return state.repeats(decision, self.growth)

    def expected_decisions(self, problem: Problem) -> float:
        return most_switches(problem, self.growth)
