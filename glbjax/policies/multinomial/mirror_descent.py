"""Online mirror descent on the multinomial-logit loss, with the constants of Lee and Oh (2024)."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from glbjax.policies.online.steps import OnlineNewton
from glbjax.protocol import Choice, Ellipsoid, Estimate, Feedback, Problem, solve
from glbjax.protocol.constants import Constants
from glbjax.protocol.matrices import projected_step


class Descent(NamedTuple):
    """The method on one problem."""

    problem: Problem
    eta: Array
    ridge: Array
    """lambda, in the paper's units."""

    @staticmethod
    def of(problem: Problem, ridge: float | None) -> "Descent":
        assert isinstance(problem.action, Choice)
        constants = Constants.of(problem)
        eta = constants.bound + 1 + math.log(problem.action.n_alternatives + 1) / 2
        return Descent(problem, eta, constants.paper_ridge(ridge, 84 * math.sqrt(2) * eta * problem.dim))

    def beta(self, t: ArrayLike, delta: ArrayLike) -> Array:
        """The radius in round t."""
        assert isinstance(self.problem.action, Choice)
        bound = Constants.of(self.problem).bound
        c = jnp.log(2 * jnp.sqrt(1 + 2 * t) / delta)
        of_loss = 3 * jnp.log1p((self.problem.action.n_alternatives + 1) * t) + 2 + bound
        of_noise = 17 * self.ridge / 16 + 2 * jnp.sqrt(self.ridge) * c + 16 * c**2
        of_steps = 7 * math.sqrt(6) / 6 * self.eta * self.problem.dim * jnp.log1p((t + 1) / (2 * self.ridge))
        return jnp.sqrt(2 * self.eta * (of_loss * of_noise + 2 + of_steps) + 4 * self.ridge * bound**2)

    def ellipsoid(self, state: OnlineNewton, radius: ArrayLike) -> Ellipsoid:
        return Ellipsoid(state.estimate.theta, self._matrix(state), radius)

    def _matrix(self, state: OnlineNewton) -> Array:
        return state.gram.matrix(self.ridge * Constants.of(self.problem).unit)

    def step(self, state: OnlineNewton, feedback: Feedback, as_in_code: bool = False) -> OnlineNewton:
        """The state after one choice. The authors' code steps twice as far, and does not project."""
        kind = self.problem.action
        assert isinstance(kind, Choice)
        theta = state.estimate.theta
        gradient = self.eta * kind.gradient(feedback, theta)
        matrix = self._matrix(state) + self.eta * kind.hessian(feedback.arm, theta)
        if as_in_code:
            moved = Estimate(theta=theta - 2 * solve(matrix, gradient))
        else:
            moved = projected_step(theta, gradient, matrix, jnp.asarray(self.problem.norm_bound, float))
        return OnlineNewton(moved, state.gram.plus(kind.hessian(feedback.arm, moved.theta)))
