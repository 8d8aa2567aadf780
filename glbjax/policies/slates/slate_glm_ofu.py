"""The optimistic policy of Goyal and Sinha (2025)."""

import jax
from jaxtyping import PRNGKeyArray

from glbjax.policies.online.ecolog import CodeState
from glbjax.policies.slates.by_slot import PAPER, for_each_slot, own_ridge
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import check_bounds
from glbjax.protocol.slates import SlateSet


class SlateGLMOFU(Policy):
    """Optimism slot by slot, around an implicit online step on the whole slate (Goyal and Sinha 2025).

    It has the learner and the radius of `AdaOFUECOLog(variant="code")`. Each slot plays its item of greatest x·theta +
    scale·radius·‖x‖, in the norm of the inverse of that slot's block of the learner's matrix.

    The rule is that of the authors' code, tanmaygoyal258/Logistic_Slate_Bandits, with exact steps and no abort.
    The paper is said to keep a set of warm-up rounds as well, and to need items that have the mean 0 and vary in every
    direction. That is unconfirmed, so no guarantee is claimed.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius of the confidence set. 1 is the code's value, and less explores less.
        ridge: The paper's lambda, on your own features. For slates of norm at most 1, the default is 5.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)

    plays = ("slates",)
    paper_scope = scope.Scope(PAPER, "K·d² + d³", scope.BERNOULLI)

    check = check_bounds

    def init(self, problem: Problem, key: PRNGKeyArray) -> CodeState:
        return CodeState.start(problem.dim)

    def select(
        self, problem: Problem, state: CodeState, observation: Observation, key: PRNGKeyArray
    ) -> tuple[CodeState, Decision]:
        arms = observation.arms
        assert isinstance(arms, SlateSet)
        ellipsoids = for_each_slot(problem, self.confidence_set(problem, state))
        return state, Decision(arm=arms.argmax(jax.vmap(Ellipsoid.upper)(ellipsoids, arms.by_slot), key))

    def update(self, problem: Problem, state: CodeState, feedback: Feedback, key: PRNGKeyArray) -> CodeState:
        return state.add(problem, feedback, own_ridge(problem, self.ridge))

    def confidence_set(self, problem: Problem, state: CodeState) -> Ellipsoid:
        return state.ellipsoid(problem, own_ridge(problem, self.ridge), self.delta, self.scale)
