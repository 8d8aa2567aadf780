"""Chu, Li, Reyzin and Schapire (2011)."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts import levels
from glbjax.policies.parts.regression import Regression
from glbjax.protocol import Decision, Feedback, Observation, Policy, Problem, fields, scope, widths
from glbjax.protocol.constants import check_bounds, noise_scale


def _levels(problem: Problem) -> Array:
    return levels.numbered(math.ceil(math.log(problem.horizon)))


class SupLinUCB(Policy):
    """Elimination over ⌈ln T⌉ levels, each with a regression of its own (Chu, Li, Reyzin and Schapire 2011).

    At level j it plays the widest arm that is left, if that is wider than 2^-j, and stores the reward in that level
    alone. Otherwise it drops the arms that are clearly worse, and goes on. Once every width is below 1/√T it plays the
    best upper bound, and stores nothing.

    The width is alpha·‖x‖. For rewards in [0, 1] and S ≤ 1, alpha is the paper's √(ln(2TK/delta)/2). Otherwise it is
    sigma·√(2·ln(2TK/delta)) + √ridge·S. The paper's ridge is 1.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the width of the confidence bound. 1 is the paper's value, and less explores less.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is 1.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope(
        "Chu, Li, Reyzin and Schapire (2011)",
        "(K·d² + d³)·ln T",
        arms=scope.LISTED,
        proven_families=scope.LINEAR_BOUNDED,
    )
    check = check_bounds

    def init(self, problem: Problem, key: PRNGKeyArray) -> Regression:
        return jax.vmap(lambda _: Regression.empty(problem.dim))(_levels(problem))

    def select(
        self, problem: Problem, state: Regression, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Regression, Decision]:
        rows = observation.arms.rows
        ridge = jnp.asarray(problem.arm_bound) ** 2 if self.ridge is None else self.ridge
        bias = jnp.sqrt(ridge) * problem.norm_bound
        as_printed = (problem.family.reward_range == (0, 1)) & (bias <= 1)
        noise = noise_scale(problem) * jnp.sqrt(2 * jnp.log(2.0 * problem.horizon * len(rows) / self.delta))
        alpha = self.scale * (noise + jnp.where(as_printed, 0, bias))

        def level(number: Array, own: Regression) -> levels.Level:
            width = alpha * widths(own.gram.matrix(ridge), rows)
            return levels.Level(number, width, rows @ own.theta(ridge) + width, jnp.asarray(problem.horizon**-0.5))

        return state, levels.decide(jax.vmap(level)(_levels(problem), state), observation.arms, key)

    def update(self, problem: Problem, state: Regression, feedback: Feedback, key: PRNGKeyArray) -> Regression:
        weights = _levels(problem) == feedback.memo
        return jax.vmap(lambda level, weight: level.add(feedback.arm.features, feedback.reward, weight))(state, weights)
