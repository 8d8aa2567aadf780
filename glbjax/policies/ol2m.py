"""Zhang, Yang, Jin, Xiao and Zhou (2016)."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.core import scope
from glbjax.core.records import Feedback, Problem
from glbjax.core.sets import Ellipsoid
from glbjax.policies.learner import Learner
from glbjax.policies.parts.constants import Constants
from glbjax.policies.widths import Ellipsoidal, WidthPolicy
from glbjax.solvers.online import projected_step


class OL2M(Ellipsoidal):
    """Optimism around an online Newton learner that assumes the worst curvature (Zhang et al. 2016).

    With b = 1/(2(1 + exp S)), each pull adds b/2·x xᵀ to the matrix. The ridge is 1 by default.
    """

    __init__ = WidthPolicy.__init__
    _uses_kappa: ClassVar[bool] = True
    _scope: ClassVar = scope.Scope("Zhang et al. (2016)", "K·d² + d³", scope.BERNOULLI, scope.FINITE)

    def _ridge_and_b(self, problem: Problem) -> tuple[Array, Array]:
        c = Constants.of(problem)
        return c.paper_ridge(self.ridge, 1.0) * c.unit, 1 / (2 * (1 + jnp.exp(c.bound)))

    def init(self, problem: Problem, key: PRNGKeyArray) -> Learner:
        return Learner.first(problem.dim)

    def update(self, problem: Problem, state: Learner, feedback: Feedback, key: PRNGKeyArray) -> Learner:
        (ridge, b), x, theta = self._ridge_and_b(problem), feedback.arm.features, state.estimate.theta
        gram, error = state.gram.add(x, b / 2), problem.family.residual(x @ theta, feedback.count, feedback.reward)
        return Learner(projected_step(theta, error * x, gram.matrix(ridge), jnp.asarray(problem.norm_bound)), gram)

    def ellipsoid(self, problem: Problem, state: Learner) -> Ellipsoid:
        (ridge, b), bound, n = self._ridge_and_b(problem), Constants.of(problem).bound, state.gram.t - 1
        # A power of two must not round up.
        tau = jnp.log(2 * jnp.maximum(jnp.ceil(2 * jnp.log2(n) - 1e-5), 1) * n**2 / self.delta)
        growth = 8 * bound + (8 / b + 16 * bound / 3) * tau + 2 / b * state.gram.volume(ridge)
        gamma = ridge * problem.norm_bound**2 + jnp.where(n > 0, growth, 0)
        return Ellipsoid(state.estimate.theta, state.gram.matrix(ridge), jnp.sqrt(gamma))
