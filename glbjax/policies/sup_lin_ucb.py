"""Chu, Li, Reyzin and Schapire (2011)."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.core import scope
from glbjax.core.records import Decision, Feedback, Observation, Problem
from glbjax.policies.parts.constants import noise_scale
from glbjax.policies.parts.regression import Regression
from glbjax.policies.widths import WidthPolicy
from glbjax.solvers.kernels.linalg import squared_widths


def _levels(problem: Problem) -> int:
    return max(1, math.ceil(math.log(problem.horizon)))


class SupLinUCB(WidthPolicy):
    """Elimination over ⌈ln T⌉ levels, each with a regression of its own (Chu, Li, Reyzin and Schapire 2011).

    At level j it plays the widest arm that is left, if that is wider than 2^-j, and stores the reward in that level
    alone. Otherwise it drops the arms that are clearly worse, and goes on. Once every width is below 1/√T it plays the
    best upper bound, and stores nothing.

    The width is alpha·‖x‖. For rewards in [0, 1] and S ≤ 1, alpha is the paper's √(ln(2TK/delta)/2). Otherwise it is
    sigma·√(2·ln(2TK/delta)) + √ridge·S. The paper's ridge is 1.
    """

    __init__ = WidthPolicy.__init__
    _scope: ClassVar = scope.Scope(
        "Chu, Li, Reyzin and Schapire (2011)",
        "(K·d² + d³)·ln T",
        arms=scope.FINITE._replace(reason="it needs a finite set of arms"),
        proven_families=scope.LINEAR_BOUNDED,
    )

    def init(self, problem: Problem, key: PRNGKeyArray) -> Regression:
        return jax.vmap(lambda _: Regression.empty(problem.dim))(jnp.arange(_levels(problem)))

    def select(
        self, problem: Problem, state: Regression, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Regression, Decision]:
        rows = observation.arms.rows
        ridge = jnp.asarray(problem.arm_bound) ** 2 if self.ridge is None else self.ridge
        bias = jnp.sqrt(ridge) * problem.norm_bound
        as_printed = (problem.family.reward_range == (0, 1)) & (bias <= 1)
        alpha = noise_scale(problem) * jnp.sqrt(2 * jnp.log(2.0 * problem.horizon * len(rows) / self.delta))
        alpha = self.scale * (alpha + jnp.where(as_printed, 0, bias))

        def bounds(level: Regression) -> tuple[Array, Array]:
            widths = alpha * jnp.sqrt(squared_widths(level.gram.matrix(ridge), rows))
            return widths, rows @ level.theta(ridge) + widths

        def descend(carry: Any, level: Any) -> tuple[Any, None]:
            (active, scores, store, decided), (j, widths, upper) = carry, level
            widths, upper = jnp.where(active, widths, -jnp.inf), jnp.where(active, upper, -jnp.inf)
            exploit, explore = widths.max() <= problem.horizon**-0.5, ~(widths.max() <= 2.0**-j)
            scores = jnp.where(decided, scores, jnp.where(exploit, upper, widths))
            store = jnp.where(decided | exploit | ~explore, store, j)
            return (upper >= upper.max() - 2.0 ** (1 - j), scores, store, decided | exploit | explore), None

        numbers = jnp.arange(1, _levels(problem) + 1, dtype=jnp.int32)
        first = (jnp.ones(len(rows), bool), jnp.zeros(len(rows)), jnp.zeros((), jnp.int32), jnp.zeros((), bool))
        (_, scores, store, _), _ = jax.lax.scan(descend, first, (numbers, *jax.vmap(bounds)(state)))
        return state, Decision(arm=observation.arms.argmax(scores, key), memo=store)

    def update(self, problem: Problem, state: Regression, feedback: Feedback, key: PRNGKeyArray) -> Regression:
        own = jnp.arange(1, _levels(problem) + 1) == feedback.memo
        return jax.vmap(lambda level, weight: level.add(feedback.arm.features, feedback.reward, weight))(state, own)
