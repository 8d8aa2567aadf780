"""Thompson (1933)."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.core import scope
from glbjax.core.records import Problem
from glbjax.families import samplers
from glbjax.policies.featureless import Featureless


class BetaTS(Featureless):
    """Thompson sampling with a beta posterior for each arm, ignoring the features (Thompson 1933).

    The index is a draw from Beta(1 + successes/scale², 1 + failures/scale²). A reward in [0, R] counts as that many
    successes in R trials.
    """

    __init__ = Featureless.__init__
    _draws_much: ClassVar[bool] = True
    _scope: ClassVar = scope.Scope("Thompson (1933)", "K", scope.BOUNDED, scope.FIXED, scope.BINARY)

    def scores(self, problem: Problem, count: Array, total: Array, t: Array, key: PRNGKeyArray) -> Array:
        failures = jnp.maximum(problem.family.reward_range[1] * count - total, 0)
        shapes = 1 + jnp.stack([total, failures]) / self.scale**2
        logs = samplers.log_gamma(key, shapes)
        return logs[0] - logs[1] + jnp.log(shapes[0] / shapes[1])  # the draw's logit
