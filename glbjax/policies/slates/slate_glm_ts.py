"""The Thompson sampler of Goyal and Sinha (2025)."""

import jax
from jaxtyping import PRNGKeyArray

from glbjax.policies.online.ecolog import CodeState
from glbjax.policies.slates.by_slot import PAPER, for_each_slot, own_ridge
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, keys, scope
from glbjax.protocol.constants import check_bounds


class SlateGLMTS(Policy):
    """Thompson sampling slot by slot, around an implicit online step on the whole slate (Goyal and Sinha 2025).

    It has `SlateGLMOFU`'s learner and departures. Each slot draws its own part of theta, with the covariance
    scale²·radius² times the inverse of its block of the learner's matrix. No draw is rejected, as in the authors' code.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the standard deviation of the draw. At 0 the policy is greedy.
        ridge: The paper's lambda, on your own features. For slates of norm at most 1, the default is 5.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)

    plays = ("slates",)
    paper_scope = scope.Scope(PAPER, "K·d + d³", scope.BERNOULLI)

    check = check_bounds

    def init(self, problem: Problem, key: PRNGKeyArray) -> CodeState:
        return CodeState.start(problem.dim)

    def select(
        self, problem: Problem, state: CodeState, observation: Observation, key: PRNGKeyArray
    ) -> tuple[CodeState, Decision]:
        ellipsoids = for_each_slot(problem, self.confidence_set(problem, state))
        noise_key, tie_key = keys.pair(key)
        drawn = jax.vmap(Ellipsoid.draw)(ellipsoids, jax.random.split(noise_key, len(ellipsoids.center)))
        return state, Decision(arm=observation.arms.best(drawn.ravel(), tie_key))

    def update(self, problem: Problem, state: CodeState, feedback: Feedback, key: PRNGKeyArray) -> CodeState:
        return state.add(problem, feedback, own_ridge(problem, self.ridge))

    def confidence_set(self, problem: Problem, state: CodeState) -> Ellipsoid:
        return state.ellipsoid(problem, own_ridge(problem, self.ridge), self.delta, self.scale)
