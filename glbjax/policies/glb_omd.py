"""Zhang, Xu, Zhao and Sugiyama (2025)."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.core import scope
from glbjax.core.records import Feedback, Problem
from glbjax.core.sets import Ellipsoid
from glbjax.policies.learner import Learner
from glbjax.policies.parts.constants import Constants
from glbjax.policies.parts.optimism import valid_model
from glbjax.policies.widths import Ellipsoidal, VariedPolicy
from glbjax.solvers.online import projected_step


class GLBOMD(Ellipsoidal, VariedPolicy):
    """Optimism around one step of online mirror descent for each reward (Zhang, Xu, Zhao and Sugiyama 2025).

    The step size is eta = 1 + M·S, and lambda = max(14d·eta·M², 6·eta·M·S·L/g, 1). `variant="code"` has lambda = d, as
    in the paper's synthetic figures. The squared radius is 4·lambda·S² + 2·eta·ln(1/delta) +
    d·(6·eta² + eta)·ln(1 + L·t/(lambda·g)). It is unconfirmed: the paper's displayed formula could not be seen.
    """

    __init__ = VariedPolicy.__init__
    _scope: ClassVar = scope.Scope("Zhang, Xu, Zhao and Sugiyama (2025)", "K·d² + d³", scope.WHOLE_LINE, scope.FINITE)

    def _eta_and_ridge(self, problem: Problem) -> tuple[Array, Array]:
        c, m = Constants.of(problem), problem.family.self_concordance
        eta = 1 + m * c.bound
        proven = eta * jnp.maximum(14 * problem.dim * m**2, 6 * m * c.bound * c.curvature / problem.family.dispersion)
        return eta, c.paper_ridge(self.ridge, jnp.maximum(proven, 1) if self.variant == "paper" else problem.dim)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Learner:
        return Learner.first(problem.dim)

    def update(self, problem: Problem, state: Learner, feedback: Feedback, key: PRNGKeyArray) -> Learner:
        problem, x, theta = valid_model(problem), feedback.arm.features, state.estimate.theta
        family, (eta, ridge) = problem.family, self._eta_and_ridge(problem)
        z, rate = x @ theta, eta / family.dispersion
        matrix = state.gram.matrix(ridge * Constants.of(problem).unit) + rate * family.curvature(z) * jnp.outer(x, x)
        gradient = rate * family.residual(z, feedback.count, feedback.reward) * x
        moved = projected_step(theta, gradient, matrix, jnp.asarray(problem.norm_bound))
        return Learner(moved, state.gram.add(x, family.curvature(x @ moved.theta) / family.dispersion))

    def ellipsoid(self, problem: Problem, state: Learner) -> Ellipsoid:
        problem = valid_model(problem)
        c, (eta, ridge) = Constants.of(problem), self._eta_and_ridge(problem)
        volume = problem.dim * jnp.log1p(c.curvature * state.gram.t / (ridge * problem.family.dispersion))
        beta = 4 * ridge * c.bound**2 - 2 * eta * jnp.log(self.delta) + (6 * eta**2 + eta) * volume
        return Ellipsoid(state.estimate.theta, state.gram.matrix(ridge * c.unit), jnp.sqrt(beta))
