"""Perturbed history for duels, which is this project's extension."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.duels import duels
from glbjax.policies.parts.fitted import Fits, Fitted, usual_warmup
from glbjax.protocol import Arm, Decision, Estimate, Feedback, Observation, Pairs, Policy, Problem, fields, keys, scope
from glbjax.protocol.arms import ArmSet
from glbjax.protocol.warmup import Warmup


class _WidestPair(Warmup):
    """The pair whose difference is least explored. Played in turn, such pairs approach a G-optimal design."""

    gram: Array

    def _next(self, arms: ArmSet, key: PRNGKeyArray) -> tuple[Warmup, Arm]:
        assert isinstance(arms, Pairs)
        # The matrix is singular at first. The jitter follows the units of each feature.
        size = jnp.diag(self.gram) + arms.items.rows.var(axis=0)
        pair = arms.argmax(arms.widths(self.gram + jnp.diag(jnp.where(size > 0, 1e-4 * size, 1))), key)
        return _WidestPair(self.rounds, self.gram + jnp.outer(pair.features, pair.features)), pair


class DuelingPHE(Policy):
    """Plays the best items under two independently perturbed fits. It is this project's extension of `SGLMPHE`.

    Each fit is to the past duels with `SGLMPHE`'s noise added. The warm-up plays the least explored pair, by default
    for 3 rounds for each feature. No proof covers it.

    Args:
        scale: Multiplies the standard deviation of the noise.
        ridge: The weight of the fit's penalty, ridge·‖theta‖²/2.
        warmup: Rounds of exploration before the first fit; by default 3 for each feature.
    """

    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float = fields.positive("ridge", 1.0)
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    plays = ("pairs",)
    paper_scope = scope.Scope("this project, after Liu (2023)", "3 fits", scope.BERNOULLI)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Fitted:
        warmup = _WidestPair(usual_warmup(problem, self.warmup), jnp.zeros((problem.dim, problem.dim)))
        return Fitted.start(problem, warmup, n_fits=3)

    def select(
        self, problem: Problem, state: Fitted, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Fitted, Decision]:
        state = state.with_news(problem, self.ridge, observation.t)
        pairs = duels.pairs_of(observation)

        def rule(noise_key: PRNGKeyArray, tie_key: PRNGKeyArray) -> tuple[Fits, Arm]:
            plain = state.plain_fit(problem, self.ridge)

            def perturbed(own_key: PRNGKeyArray) -> Estimate:
                shift = self.scale * state.history.fitted_noise(problem, plain.theta, own_key)
                return state.history.fit(problem, plain, ridge=self.ridge, shift=shift)

            first, second = map(perturbed, keys.pair(noise_key))
            first_key, second_key = keys.pair(tie_key)
            pair = pairs.of(pairs.items.best(first.theta, first_key), pairs.items.best(second.theta, second_key))
            return (plain, first, second), pair

        return state.after_warmup(rule, observation, key)

    def update(self, problem: Problem, state: Fitted, feedback: Feedback, key: PRNGKeyArray) -> Fitted:
        return state.add(feedback)
