"""Janz, Liu, Ayoub and Szepesvári (2024)."""

from typing import ClassVar

from jaxtyping import Array, PRNGKeyArray

from glbjax.core import scope
from glbjax.core.history import History
from glbjax.core.records import Problem
from glbjax.policies.fitted import Fits
from glbjax.policies.parts.randomized import RandomizedPolicy, laplace_noise


class EVILL(RandomizedPolicy):
    """Exploration via linear loss perturbations (Janz, Liu, Ayoub and Szepesvári 2024).

    Each round fits theta, draws w from N(0, scale²·H), where H is the penalised Hessian at theta, and plays the best
    arm under the fit with the shift w. That is `SGLMPHE` plus N(0, scale²·ridge·I) in w, so it also explores
    directions that have no data. The keywords are those of `SGLMPHE`; by default there is no warm-up.
    """

    __init__ = RandomizedPolicy.__init__
    _n_fits: ClassVar[int] = 2
    _scope: ClassVar = scope.Scope("Janz, Liu, Ayoub and Szepesvári (2024)", "2 fits", proven_arms=scope.CONSTANT)

    def parameter(self, problem: Problem, history: History, fits: Fits, key: PRNGKeyArray) -> tuple[Fits, Array]:
        plain = history.fit(problem, fits[0], ridge=self.ridge)
        hessian = history.hessian(problem, plain.theta, ridge=self.ridge)
        # H times a draw from N(0, H⁻¹) is a draw from N(0, H), and takes dim normals instead of one per row.
        shift = self.scale * hessian @ laplace_noise(key, plain, hessian)
        perturbed = history.fit(problem, plain, ridge=self.ridge, shift=shift)
        return (plain, perturbed), perturbed.theta
