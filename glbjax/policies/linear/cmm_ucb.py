"""The convex method of Flynn, Reeb, Kandemir and Peters (2023)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax.policies.parts.regression import PAPER, Regression, mixture_ridge, noise_allowance
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import check_bounds
from glbjax.protocol.matrices import eigenbasis
from glbjax.protocol.sets import within_ball

_MULTIPLIERS = 2.0 ** np.arange(-16, 17)
"""The values of the dual variable that are tried, as multiples of the ridge."""


class _Set(NamedTuple):
    """The points within the norm bound whose squared errors are small enough, shrunk by `scale` toward the fit."""

    regression: Regression
    ridge: Array
    allowance: Array
    norm_bound: ArrayLike
    scale: float

    @property
    def radius(self) -> Array:
        """That of `AMMUCB`'s ellipsoid, which holds this set."""
        return self.scale * jnp.sqrt(self.allowance + self.ridge * self.norm_bound**2)

    def contains(self, theta: Array) -> Array:
        center = self.regression.theta(self.ridge)
        theta = theta + (theta - center) * (1 / self.scale - 1)
        radius = jnp.sqrt(self.allowance + self.ridge * theta @ theta)
        ellipsoid = Ellipsoid(center, self.regression.gram.matrix(self.ridge), radius)
        return within_ball(theta, self.norm_bound) & ellipsoid.contains(theta)

    def upper(self, rows: Array) -> Array:
        """The least of the dual's bounds on x·theta. It works in the Gram matrix's eigenbasis."""
        values, basis = eigenbasis(self.regression.gram.matrix())
        moment = self.regression.moment.value @ basis
        rows = rows @ basis
        center = moment / (values + self.ridge)

        duals = self.ridge * jnp.asarray(_MULTIPLIERS, float)
        inverses = 1 / (values[:, None] + duals)
        # The sum of the squared rewards cancels, and is never formed.
        squares = (self.ridge - duals) * ((moment * center) @ inverses) + self.allowance + duals * self.norm_bound**2
        bounds = (rows * moment) @ inverses + jnp.sqrt(jnp.maximum(squares, 0) * (rows**2 @ inverses))
        return rows @ center + self.scale * (bounds.min(axis=1) - rows @ center)


class CMMUCB(Policy):
    """Optimism over the part of the ball whose squared errors a martingale mixture allows (Flynn et al. 2023).

    The greatest x·theta over that set is the least of a family of bounds, one for each value of a dual variable. This
    takes the least of 33, from 2^-16 to 2^16 times the ridge. Each is valid, and one is `AMMUCB`'s index, so this index
    never exceeds that one. The default ridge is unconfirmed: it was not checked against the paper.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Shrinks the set toward the ridge regression, if it is below 1.
        ridge: The weight of the regression's penalty. For arms of norm at most 1, the default is sigma².
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope(PAPER, "K·d² + d³", arms=scope.FINITE, proven_families=scope.LINEAR)
    check = check_bounds

    def init(self, problem: Problem, key: PRNGKeyArray) -> Regression:
        return Regression.empty(problem.dim)

    def select(
        self, problem: Problem, state: Regression, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Regression, Decision]:
        scores = self.confidence_set(problem, state).upper(observation.arms.rows)
        return state, Decision(arm=observation.arms.argmax(scores, key))

    def update(self, problem: Problem, state: Regression, feedback: Feedback, key: PRNGKeyArray) -> Regression:
        return state.add(feedback.arm.features, feedback.reward)

    def confidence_set(self, problem: Problem, state: Regression) -> _Set:
        ridge = mixture_ridge(problem, self.ridge)
        return _Set(state, ridge, noise_allowance(problem, state, ridge, self.delta), problem.norm_bound, self.scale)
