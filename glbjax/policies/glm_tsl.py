"""Kveton et al. (2020)."""

from typing import ClassVar

from jaxtyping import Array, PRNGKeyArray

from glbjax.core import scope
from glbjax.core.history import History
from glbjax.core.records import Problem
from glbjax.policies.fitted import Fits
from glbjax.policies.parts.randomized import RandomizedPolicy, laplace_noise


class GLMTSL(RandomizedPolicy):
    """Thompson sampling from the Laplace approximation (Kveton et al. 2020).

    Each round fits theta and plays the best arm under a draw from N(theta, scale²·H⁻¹), where H is the penalised
    Hessian at theta. The keywords are those of `SGLMPHE`; by default there is no warm-up.
    """

    __init__ = RandomizedPolicy.__init__
    _scope: ClassVar = scope.Scope(
        "Kveton et al. (2020)", "fit", proven_families=scope.SUBGAUSSIAN, proven_arms=scope.CONSTANT
    )

    def parameter(self, problem: Problem, history: History, fits: Fits, key: PRNGKeyArray) -> tuple[Fits, Array]:
        plain = history.fit(problem, fits[0], ridge=self.ridge)
        hessian = history.hessian(problem, plain.theta, ridge=self.ridge)
        return (plain,), plain.theta + self.scale * laplace_noise(key, plain, hessian)
