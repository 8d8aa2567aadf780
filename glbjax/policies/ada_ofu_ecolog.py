"""The adaptive, optimistic policy of Faury, Abeille, Jun and Calauzènes (2022)."""

import warnings
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.core import scope
from glbjax.core.records import Feedback, Problem
from glbjax.core.sets import Ellipsoid
from glbjax.policies.parts.constants import Constants
from glbjax.policies.parts.ecolog import PAPER, CodeLearner, nu
from glbjax.policies.widths import Ellipsoidal, Gram, VariedPolicy
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.online import implicit_step


class State(NamedTuple):
    theta: Array
    steps: Estimate
    """Those for a reward of 0, of 1, and of both."""
    gram: Gram


class AdaOFUECOLog(Ellipsoidal, VariedPolicy):
    """Optimism around an implicit online step on the logistic loss (Faury, Abeille, Jun and Calauzènes 2022).

    A reward is skipped if the step for a reward of 0 or of 1 would halve the curvature. The paper would also shrink its
    ball from such rounds, but only after more of them than can be run. Its constants are unconfirmed: they could not be
    checked against its text. From S of about 4, that rule soon skips every reward and stops learning, so it warns.

    `variant="code"` is the authors' code, which gave their figures: shorter steps, no skipping, a data-dependent
    radius, and the width added to the mean. Its ridge is 1, and Lee, Yun and Jun ran it with S.
    """

    __init__ = VariedPolicy.__init__
    _scope: ClassVar = scope.Scope(PAPER, "K·d² + d³", scope.BERNOULLI, scope.FINITE)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if self.variant == "paper" and float(jnp.asarray(problem.norm_bound * problem.arm_bound)) > 3:
            text = "at this norm bound, AdaOFUECOLog's rule may skip nearly every reward and stop learning"
            warnings.warn(f'{text}; variant="code" does not', scope.GuaranteeWarning, stacklevel=1)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State | CodeLearner:
        if self.variant == "code":
            return CodeLearner.first(problem.dim)
        steps = jax.vmap(lambda _: Estimate.zeros(problem.dim))(jnp.arange(3))
        return State(jnp.zeros(problem.dim), steps, Gram.empty(problem.dim))

    def update(self, problem: Problem, state: Any, feedback: Feedback, key: PRNGKeyArray) -> State | CodeLearner:
        if self.variant == "code":
            return state.add(problem, feedback, self.ridge)
        c, x, bound = Constants.of(problem), feedback.arm.features, jnp.asarray(problem.norm_bound, float)
        matrix = state.gram.matrix(c.paper_ridge(self.ridge, 1.0) * c.unit) / (1 + c.bound)
        rows = jnp.array([[0.0, 1, 0], [0, 1, 1], [0, 2, 1]])
        steps = jax.vmap(lambda row: implicit_step(state.theta, matrix, bound, x, row))(rows)
        curvature, click = problem.family.curvature(steps.theta @ x), feedback.reward > 0
        kept = curvature[2] <= 2 * jnp.minimum(curvature[0], curvature[1])
        theta = jnp.where(kept, jnp.where(click, steps.theta[1], steps.theta[0]), state.theta)
        return State(theta, steps, state.gram.add(x, kept * jnp.where(click, curvature[1], curvature[0])))

    def ellipsoid(self, problem: Problem, state: Any) -> Ellipsoid:
        if self.variant == "code":
            return state.ellipsoid(problem, self.ridge, self.delta)
        c, d, t = Constants.of(problem), problem.dim, state.gram.t
        ridge, s = c.paper_ridge(self.ridge, 1.0), c.bound
        square = 4 + 4 * jnp.log(t) + 16 * ridge * s**2 + (2 + 2 * s) ** 2 * nu(t, self.delta) / 2
        square += 8 * (1 + s) * d * jnp.log1p(t / d)
        return Ellipsoid(state.theta, state.gram.matrix(ridge * c.unit), jnp.sqrt(square))

    def scores(self, problem: Problem, ellipsoid: Ellipsoid, rows: Array) -> Array:
        z = rows @ ellipsoid.center
        return (z if self.variant == "paper" else problem.family.mean(z)) + ellipsoid.widths(rows)

    def diagnostics(self, state: Any) -> dict[str, Array]:
        return {"estimate": state.theta if self.variant == "paper" else state.estimate.theta}
