"""Lee, Yun and Jun (AISTATS 2024)."""

import math

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts.optimism import Centered, check_centered
from glbjax.protocol import Decision, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.sets import SublevelSet


class OFULogPlus(Policy):
    """OFUGLB's forerunner for Bernoulli rewards, with a larger radius (Lee, Yun and Jun, AISTATS 2024).

    After n pulls the threshold is 10d·ln(e + S·n/(2d)) + 2(e - 2 + S)·ln(1/delta), as in the authors' code, with S·X in
    place of S for arms of norm up to X.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius. Below 1 it voids the guarantee.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.positive("scale", 1.0)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope("Lee, Yun and Jun (AISTATS 2024)", "fit + search", scope.BERNOULLI, scope.FINITE)
    uneven_work = True

    def check(self, problem: Problem) -> None:
        check_centered(type(self).__name__, problem)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Centered:
        return Centered.start(problem)

    def select(
        self, problem: Problem, state: Centered, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Centered, Decision]:
        state = state.refitted(problem)
        state = state._replace(threshold=self._threshold(problem, state.pulls.value))
        return state, Decision(arm=self.confidence_set(problem, state).best(observation.arms, key))

    def update(self, problem: Problem, state: Centered, feedback: Feedback, key: PRNGKeyArray) -> Centered:
        return state.add(problem, feedback)

    def confidence_set(self, problem: Problem, state: Centered) -> SublevelSet:
        return state.history.sublevel_set(problem, state.center, self.scale**2 * state.threshold)

    def _threshold(self, problem: Problem, pulls: Array) -> Array:
        reach = problem.norm_bound * problem.arm_bound
        growth = 10 * problem.dim * jnp.log(math.e + pulls * reach / (2 * problem.dim))
        return growth - jnp.log(self.delta) * 2 * (math.e - 2 + reach)

    def faded(self, state: Centered, share: Array) -> Centered:
        return state.faded(share)
