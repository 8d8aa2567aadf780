"""What the two policies of Oh and Iyengar share: a fit, and an ellipsoid from the items that were offered."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from glbjax.protocol import Assortment, Ellipsoid, Estimate, Feedback, Gram, History, Problem
from glbjax.protocol.constants import Constants


def kappa(problem: Problem) -> Array:
    """e^(SX)·(outside + size·e^(SX))², as the authors' code has it."""
    assert isinstance(problem.action, Assortment)
    weight = jnp.exp(Constants.of(problem).bound)
    return weight * (problem.action.outside + problem.action.size * weight) ** 2


class Offered(NamedTuple):
    fit: Estimate
    history: History
    gram: Gram
    """Σ x xᵀ over every item that was offered. A round is one term."""

    @staticmethod
    def start(problem: Problem) -> "Offered":
        return Offered(Estimate.zeros(problem.dim), problem.history(), Gram.empty(problem.dim))

    def refitted(self, problem: Problem, ridge: float | None) -> "Offered":
        return self._replace(fit=self.history.fit(problem, self.fit, ridge=_ridge(problem, ridge)))

    def add(self, problem: Problem, feedback: Feedback) -> "Offered":
        x = feedback.arm.features
        squares = (x[:, :, None] * (problem.action.counts(feedback)[:, None] * x)[:, None]).sum(axis=0)
        return Offered(self.fit, self.history.add(feedback), self.gram.plus(squares))

    def ellipsoid(self, problem: Problem, ridge: float | None, scale: float) -> Ellipsoid:
        """That of the radius alpha_t, times `scale`."""
        t = self.gram.t
        alpha = kappa(problem) / 2 * jnp.sqrt(2 * problem.dim * jnp.log1p(t / problem.dim) + 2 * jnp.log(t))
        return Ellipsoid(self.fit.theta, self.gram.matrix(_ridge(problem, ridge)), scale * alpha)


def _ridge(problem: Problem, ridge: float | None) -> Array:
    constants = Constants.of(problem)
    return constants.paper_ridge(ridge, 1.0) * constants.unit
