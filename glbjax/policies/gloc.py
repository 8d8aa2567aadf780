"""Jun, Bhargava, Nowak and Willett (2017)."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax._backend.summation import RunningSum
from glbjax.core import scope
from glbjax.core.records import Feedback, Problem
from glbjax.core.sets import Ellipsoid
from glbjax.policies.parts.constants import Constants, noise_scale
from glbjax.policies.parts.regression import Regression
from glbjax.policies.widths import Ellipsoidal, Sampling, VariedPolicy
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.kernels.linalg import squared_widths
from glbjax.solvers.online import projected_step

_PAPER = "Jun, Bhargava, Nowak and Willett (2017)"


class State(NamedTuple):
    learner: Estimate
    predictions: Regression
    sums: RunningSum
    """The squared predictions, and the learner's regret term Z."""


class Conversion(Ellipsoidal, VariedPolicy):
    """An online Newton learner, and the ellipsoid around the ridge regression on its predictions."""

    _uses_kappa: ClassVar[bool] = True

    def _ridge(self, problem: Problem) -> Array:
        return Constants.of(problem).unit if self.ridge is None else jnp.asarray(self.ridge)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        return State(Estimate.zeros(problem.dim), Regression.empty(problem.dim), RunningSum.zeros((2,)))

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        x, theta = feedback.arm.features, state.learner.theta
        z = x @ theta
        error, predictions = problem.family.residual(z, feedback.count, feedback.reward), state.predictions.add(x, z)
        matrix, kappa = predictions.gram.matrix(self._ridge(problem)), Constants.of(problem).kappa
        learner = projected_step(theta, kappa * error * x, matrix, jnp.asarray(problem.norm_bound, float))
        terms = jnp.stack([z**2, error**2 * squared_widths(matrix, x[None])[0]])
        return State(learner, predictions, state.sums.add(terms))

    def ellipsoid(self, problem: Problem, state: State) -> Ellipsoid:
        ridge, kappa, (squares, beta) = self._ridge(problem), Constants.of(problem).kappa, state.sums.value
        center, prior = state.predictions.theta(ridge), ridge * problem.norm_bound**2
        if self.variant == "paper":
            regret, noise = kappa**2 * beta / 2 + 2 * prior, (noise_scale(problem) * kappa) ** 2
            log = jnp.log(2 / self.delta) + jnp.log(jnp.hypot(jnp.sqrt(1 + 2 * regret), 2 * noise / self.delta))
            beta = 1 + 4 * regret + 8 * noise * log + prior - (squares - center @ state.predictions.moment.value)
        return Ellipsoid(center, state.predictions.gram.matrix(ridge), jnp.sqrt(jnp.maximum(beta, 0)))

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"learner": state.learner.theta}


class GLOC(Conversion):
    """Optimism over an ellipsoid built from an online Newton learner's predictions (Jun et al. 2017).

    Its set holds theta* with probability 1 - 2·delta. `ridge` is both lambda and epsilon, by default 1.
    `variant="code"` has the squared radius of the paper's figure, scale²·Z, with Z the learner's regret term.
    """

    __init__ = VariedPolicy.__init__
    _scope: ClassVar = scope.Scope(_PAPER, "K·d² + d³", scope.WHOLE_LINE, scope.FINITE, scope.SUBGAUSSIAN)


class GLOCTS(Sampling, Conversion):
    """A normal draw with the shape and radius of `GLOC`'s ellipsoid, and its keywords (Jun et al. 2017)."""

    __init__ = VariedPolicy.__init__
    _scope: ClassVar = scope.Scope(_PAPER, "K·d + d³", scope.WHOLE_LINE, proven_families=scope.SUBGAUSSIAN)
