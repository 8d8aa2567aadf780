"""Kveton et al. (2020); Algorithm 4 in Liu (2023)."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax.core import scope
from glbjax.core.history import History
from glbjax.core.records import Problem
from glbjax.policies.fitted import Fits, FittedPolicy


class GLMFPL(FittedPolicy):
    """Follow the perturbed leader, with the same noise on every reward (Kveton et al. 2020).

    Each round adds fresh N(0, scale²) noise to every past reward, and plays the best arm under the fit to them.

    Args:
        scale: The noise's standard deviation, in units of reward. By default it is a reward's at x·theta = 0:
            0.5 for Bernoulli, 1 for Poisson and sigma for Gaussian rewards. On a half-line it is that at -1.
        ridge: The weight of the penalty.
        warmup: Rounds of exploration before the first fit; by default 3 for each feature.
        warmup_design: "g-optimal" or "uniform".
    """

    scale: float | None
    _warmup_per_feature: ClassVar[int] = 3
    _scope: ClassVar = scope.Scope(
        "Kveton et al. (2020)", "fit", proven_families=scope.SUBGAUSSIAN, proven_arms=scope.CONSTANT
    )

    def __init__(
        self,
        *,
        scale: float | None = None,
        ridge: float = 1.0,
        warmup: int | None = None,
        warmup_design: str = "g-optimal",
    ) -> None:
        super().__init__(ridge=ridge, warmup=warmup, warmup_design=warmup_design)
        self.scale = None if scale is None else validation.real("scale", scale, minimum=0)

    def parameter(self, problem: Problem, history: History, fits: Fits, key: PRNGKeyArray) -> tuple[Fits, Array]:
        family = problem.family
        variance = family.variance(jnp.array(family.plain_point)) if self.scale is None else self.scale**2
        shift = history.noise(problem, lambda x: variance, key)
        perturbed = history.fit(problem, fits[0], ridge=self.ridge, shift=shift)
        return (perturbed,), perturbed.theta
