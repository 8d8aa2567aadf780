"""The upper confidence bound of a bandit with no features."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax.core import scope
from glbjax.core.records import Problem
from glbjax.policies.featureless import Featureless
from glbjax.policies.parts.constants import noise_scale


class UCB(Featureless):
    """Upper confidence bounds on each arm's own mean, ignoring the features.

    It plays each arm once, and then by the index mean + scale·sigma·√(2·ln(1 + t·ln²t) / pulls), where `sigma` is by
    default the rewards' sub-Gaussian scale.
    """

    sigma: float | None
    _scope: ClassVar = scope.Scope(
        "as in Lee, Yun and Jun (2024)", "K", arms=scope.FIXED, proven_families=scope.SUBGAUSSIAN
    )

    def __init__(self, *, scale: float = 1.0, sigma: float | None = None) -> None:
        super().__init__(scale=scale)
        self.sigma = None if sigma is None else validation.real("sigma", sigma, minimum=0, strict=True)

    def scores(self, problem: Problem, count: Array, total: Array, t: Array, key: PRNGKeyArray) -> Array:
        sigma = noise_scale(problem) if self.sigma is None else self.sigma
        width = self.scale * sigma * jnp.sqrt(2 * jnp.log1p(t * jnp.log(t) ** 2) / count)
        return jnp.where(count == 0, jnp.inf, total / count + width)
