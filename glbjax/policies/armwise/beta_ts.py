"""Thompson (1933)."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax.protocol import Decision, Feedback, History, Observation, Policy, Problem, fields, samplers, scope


class BetaTS(Policy):
    """Thompson sampling with a beta posterior for each arm, ignoring the features (Thompson 1933).

    The index is a draw from Beta(1 + successes/scale², 1 + failures/scale²). A reward in [0, R] counts as that many
    successes in R trials.

    Args:
        scale: Widens the posterior: the counts are divided by its square.
    """

    scale: float = fields.positive("scale", 1.0)
    reads_features = False
    paper_scope = scope.Scope("Thompson (1933)", "K", scope.BOUNDED, scope.SAME_ITEMS, scope.BINARY)

    def init(self, problem: Problem, key: PRNGKeyArray) -> History:
        return problem.by_item().history()

    def select(
        self, problem: Problem, state: History, observation: Observation, key: PRNGKeyArray
    ) -> tuple[History, Decision]:
        noise_key, tie_key = jax.random.split(key)
        rows = state.rows(problem.by_item())
        failures = jnp.maximum(problem.family.reward_range[1] * rows.count - rows.total, 0)
        shapes = 1 + jnp.stack([rows.total, failures]) / self.scale**2
        # A beta draw's logit is the difference of the logarithms of two gamma draws.
        logs = samplers.log_gamma(noise_key, shapes)
        logits = logs[0] - logs[1] + jnp.log(shapes[0] / shapes[1])
        return state, Decision(arm=observation.arms.argmax(logits, tie_key))

    def update(self, problem: Problem, state: History, feedback: Feedback, key: PRNGKeyArray) -> History:
        return state.add(feedback)
