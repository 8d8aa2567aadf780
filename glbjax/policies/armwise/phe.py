"""The multi-armed perturbed history of Kveton et al. (2019)."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax.protocol import Decision, Feedback, History, Observation, Policy, Problem, fields, samplers, scope


class PHE(Policy):
    """Each arm's mean reward after coin flips are added to its history, ignoring the features (Kveton et al. 2019).

    It plays each arm once. Then an arm with n pulls gets ⌈a·n⌉ fresh flips in each round, where a = 2·scale. The
    default is that of the authors' code. The proof's a > 2 is unconfirmed: it was not checked against the paper.
    Rewards in [0, R] are divided by R.

    Args:
        scale: Half the number of flips that are added for each pull.
    """

    scale: float = fields.nonnegative("scale", 1.0)
    reads_features = False
    paper_scope = scope.Scope("Kveton et al. (2019)", "K", scope.BOUNDED, scope.SAME_ITEMS)

    def init(self, problem: Problem, key: PRNGKeyArray) -> History:
        return problem.by_item().history()

    def select(
        self, problem: Problem, state: History, observation: Observation, key: PRNGKeyArray
    ) -> tuple[History, Decision]:
        noise_key, tie_key = jax.random.split(key)
        rows = state.rows(problem.by_item())
        flips = jnp.ceil(2 * self.scale * rows.count)
        heads = flips / 2 + samplers.heads_over_half(noise_key, flips)
        means = (rows.total / problem.family.reward_range[1] + heads) / (rows.count + flips)
        scores = jnp.where(rows.count == 0, jnp.inf, means)
        return state, Decision(arm=observation.arms.argmax(scores, tie_key))

    def update(self, problem: Problem, state: History, feedback: Feedback, key: PRNGKeyArray) -> History:
        return state.add(feedback)
