"""Filippi, Cappé, Garivier and Szepesvári (2010)."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.core import scope
from glbjax.core.history import History
from glbjax.core.records import Decision, Feedback, Observation, Problem
from glbjax.core.sets import Ellipsoid
from glbjax.policies.parts.constants import Constants, noise_scale
from glbjax.policies.widths import Ellipsoidal, Gram, WidthPolicy
from glbjax.solvers.estimate import Estimate


class State(NamedTuple):
    fit: Estimate
    history: History
    gram: Gram


class GLMUCB(Ellipsoidal):
    """The fitted mean plus a width that pays for the worst curvature (Filippi et al. 2010).

    The index is mean(x·theta) + rho·‖x‖, in the norm of the inverse of V = kappa·lambda·I + Σ x xᵀ, with
    rho = 2L·kappa·(S·√(lambda/kappa) + sigma·√(d·ln((1 + t/(kappa·lambda))/delta))) and lambda = 1.

    This is the regularised form of Faury's thesis, since the paper's fit does not exist on separable data. The fit is
    over the ball. That equals the paper's when it lies inside, replaces its non-convex projection when not, and keeps
    the guarantee.
    """

    __init__ = WidthPolicy.__init__
    _uses_kappa: ClassVar[bool] = True
    _scope: ClassVar = scope.Scope("Filippi et al. (2010)", "fit", scope.WHOLE_LINE, scope.FINITE, scope.SUBGAUSSIAN)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        return State(Estimate.zeros(problem.dim), problem.history(), Gram.empty(problem.dim))

    def ellipsoid(self, problem: Problem, state: State) -> Ellipsoid:
        c = Constants.of(problem)
        ridge = c.paper_ridge(self.ridge, 1.0)
        noise = noise_scale(problem) * jnp.sqrt(
            problem.dim * jnp.log((1 + state.gram.t / (c.kappa * ridge)) / self.delta)
        )
        radius = 2 * c.kappa * (c.bound * jnp.sqrt(ridge / c.kappa) + noise)
        return Ellipsoid(state.fit.theta, state.gram.matrix(c.kappa * ridge * c.unit), radius)

    def scores(self, problem: Problem, ellipsoid: Ellipsoid, rows: Array) -> Array:
        return problem.family.mean(rows @ ellipsoid.center) + Constants.of(problem).curvature * ellipsoid.widths(rows)

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        c = Constants.of(problem)
        ridge = c.paper_ridge(self.ridge, 1.0) * c.unit / problem.family.dispersion  # the paper's loss has g = 1
        fit = state.history.fit(problem, state.fit, ridge=ridge, norm_bound=problem.norm_bound)
        return super().select(problem, state._replace(fit=fit), observation, key)

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        return State(state.fit, state.history.add(feedback), state.gram.add(feedback.arm.features))
