"""The bootstrap with pseudo-rewards of Kveton et al. (2019)."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax.protocol import Decision, Feedback, InputError, Observation, Policy, Problem, fields, keys, samplers, scope
from glbjax.protocol.history import History


class Giro(Policy):
    """A bootstrap of each arm's rewards, with zeros and ones mixed in, ignoring the features (Kveton et al. 2019).

    It plays each arm once. Then an arm with n pulls gets scale·n zeros and as many ones, rounded at random, and its
    index is the mean of a resample of them all. The proof's scale > 1/√2 is unconfirmed: it was not checked against the
    paper. A reward r in [0, R] is stored as a coin flip of probability r/R, which keeps its mean; the paper stores r
    itself.

    Args:
        scale: The zeros, and also the ones, that are added for each pull.
    """

    scale: float = fields.nonnegative("scale", 1.0)
    proven_settings = {"scale": 1}
    reads_features = False
    paper_scope = scope.Scope("Kveton et al. (2019)", "K", scope.BOUNDED, scope.SAME_ITEMS, scope.BERNOULLI)

    def check(self, problem: Problem) -> None:
        if problem.forgetting == "discount":
            raise InputError("Giro resamples whole rewards, so it cannot discount them; give it a window or restarts")

    def init(self, problem: Problem, key: PRNGKeyArray) -> History:
        return problem.by_item().history()

    def select(
        self, problem: Problem, state: History, observation: Observation, key: PRNGKeyArray
    ) -> tuple[History, Decision]:
        rounding_key, noise_key, tie_key = jax.random.split(key, 3)
        rows = state.rows(problem.by_item())
        wanted = self.scale * rows.count
        added = jnp.floor(wanted) + (keys.uniform(rounding_key, wanted.shape) <= wanted % 1)
        pooled = jnp.maximum(rows.count + 2 * added, 1)
        means = samplers.binomials(noise_key, pooled, (rows.total + added) / pooled) / pooled
        scores = jnp.where(rows.count == 0, jnp.inf, means)
        return state, Decision(arm=observation.arms.argmax(scores, tie_key))

    def update(self, problem: Problem, state: History, feedback: Feedback, key: PRNGKeyArray) -> History:
        click = keys.uniform(key, ()) <= feedback.reward / problem.family.reward_range[1]
        return state.add(dataclasses.replace(feedback, reward=click.astype(float)))
