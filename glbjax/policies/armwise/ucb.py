"""The upper confidence bound of a bandit with no features."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax.protocol import Decision, Feedback, History, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import noise_scale


class UCB(Policy):
    """Upper confidence bounds on each arm's own mean, ignoring the features.

    It plays each arm once, and then by the index mean + scale·sigma·√(2·ln(1 + t·ln²t) / pulls).

    Args:
        scale: Multiplies the bonus.
        sigma: The sub-Gaussian scale of the rewards; by default the family's.
    """

    scale: float = fields.positive("scale", 1.0)
    sigma: float | None = fields.positive("sigma", None)
    proven_settings = {"scale": 1}
    reads_features = False
    paper_scope = scope.Scope(
        "as in Lee, Yun and Jun (2024)", "K", arms=scope.SAME_ITEMS, proven_families=scope.SUBGAUSSIAN
    )

    def init(self, problem: Problem, key: PRNGKeyArray) -> History:
        return problem.by_item().history()

    def select(
        self, problem: Problem, state: History, observation: Observation, key: PRNGKeyArray
    ) -> tuple[History, Decision]:
        rows = state.rows(problem.by_item())
        t = jnp.asarray(observation.t, float)
        sigma = noise_scale(problem) if self.sigma is None else self.sigma
        width = self.scale * sigma * jnp.sqrt(2 * jnp.log1p(t * jnp.log(t) ** 2) / rows.count)
        scores = jnp.where(rows.count == 0, jnp.inf, rows.total / rows.count + width)
        _, tie_key = jax.random.split(key)
        return state, Decision(arm=observation.arms.argmax(scores, tie_key))

    def update(self, problem: Problem, state: History, feedback: Feedback, key: PRNGKeyArray) -> History:
        return state.add(feedback)
