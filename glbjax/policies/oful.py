"""Abbasi-Yadkori, Pál and Szepesvári (2011)."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.core import scope
from glbjax.core.records import Feedback, Problem
from glbjax.core.sets import Ellipsoid
from glbjax.policies.parts.constants import noise_scale
from glbjax.policies.parts.regression import Regression
from glbjax.policies.widths import Ellipsoidal, WidthPolicy


class LeastSquares(Ellipsoidal):
    """The ellipsoid around the ridge regression."""

    def init(self, problem: Problem, key: PRNGKeyArray) -> Regression:
        return Regression.empty(problem.dim)

    def update(self, problem: Problem, state: Regression, feedback: Feedback, key: PRNGKeyArray) -> Regression:
        return state.add(feedback.arm.features, feedback.reward)

    def ellipsoid(self, problem: Problem, state: Regression) -> Ellipsoid:
        sigma = noise_scale(problem)
        ridge: Array = (sigma / problem.norm_bound) ** 2 if self.ridge is None else jnp.asarray(self.ridge)
        noise = sigma * jnp.sqrt(state.gram.volume(ridge) - 2 * jnp.log(self.delta))
        return Ellipsoid(state.theta(ridge), state.gram.matrix(ridge), noise + jnp.sqrt(ridge) * problem.norm_bound)


class OFUL(LeastSquares):
    """Optimism over the ridge regression's ellipsoid (Abbasi-Yadkori, Pál and Szepesvári 2011).

    The radius is sigma·√(2·ln(1/delta) + ln det(V/ridge)) + √ridge·S, and the ridge is sigma²/S² by default. The radius
    is unconfirmed: it could not be checked against the paper's text.
    """

    __init__ = WidthPolicy.__init__
    _scope: ClassVar = scope.Scope(
        "Abbasi-Yadkori, Pál and Szepesvári (2011)", "K·d² + d³", arms=scope.FINITE, proven_families=scope.LINEAR
    )
