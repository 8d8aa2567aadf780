"""Midigeshi, Goyal and Sinha (2025)."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.multinomial.second_order import most_promising
from glbjax.protocol import (
    Decision,
    Ellipsoid,
    Estimate,
    Feedback,
    Gram,
    History,
    MultiOutcome,
    Observation,
    Policy,
    Problem,
    fields,
    scope,
    when,
)
from glbjax.protocol.constants import Constants, check_bounds


class State(NamedTuple):
    fit: Estimate
    """That of the last switch."""
    history: History
    hessian: Gram
    """That of all the rounds at the fit, with no ridge."""
    next_volume: Array
    """The ln det at which it switches again."""


class RSMNL(Policy):
    """Optimism on arms with several outcomes, around a fit that is seldom renewed (Midigeshi, Goyal and Sinha 2025).

    It has the index of `OFULMLogB`, with the radius R·S·√(2d·ln(T/delta)), where R is the norm of the revenues and d
    the length of theta. It fits again whenever the determinant of the Hessian has doubled. lambda is d·ln T/√S.

    The rule is that of the authors' code, tanmaygoyal258/MNL_Limited_Adaptivity. The fit there leaves out each round
    with no outcome, which biases it, has half the ridge, and is not solved exactly. None of that is copied, so the
    regret is not that of their figure.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius of the confidence set. 1 is the code's value, and less explores less.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is the value above.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)

    plays = ("outcomes",)
    paper_scope = scope.Scope("Midigeshi, Goyal and Sinha (2025)", "K·d² + d³, and rare fits", scope.BERNOULLI)

    check = check_bounds

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        return State(Estimate.zeros(problem.dim), problem.history(), Gram.empty(problem.dim), jnp.full((), -jnp.inf))

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        ridge = self._ridge(problem)

        def switch() -> tuple[Estimate, Gram, Array]:
            fit = state.history.fit(problem, state.fit, ridge=ridge)
            hessian = Gram.empty(problem.dim).plus(state.history.hessian(problem, fit.theta))
            return fit, hessian, hessian.volume(ridge) + math.log(2)

        has_doubled = state.hessian.volume(ridge) > state.next_volume
        fit, hessian, next_volume = when(has_doubled, switch, (state.fit, state.hessian, state.next_volume))
        state = State(fit, state.history, hessian, next_volume)
        return state, Decision(arm=most_promising(self.confidence_set(problem, state), observation.arms, key))

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        assert isinstance(problem.action, MultiOutcome)
        hessian = state.hessian.plus(problem.action.hessian(feedback.arm, state.fit.theta))
        return state._replace(history=state.history.add(feedback), hessian=hessian)

    def confidence_set(self, problem: Problem, state: State) -> Ellipsoid:
        assert isinstance(problem.action, MultiOutcome)
        sizes = jnp.linalg.norm(problem.action.revenues) * Constants.of(problem).bound
        radius = sizes * jnp.sqrt(2 * problem.dim * jnp.log(problem.horizon / self.delta))
        return Ellipsoid(state.fit.theta, state.hessian.matrix(self._ridge(problem)), self.scale * radius)

    def _ridge(self, problem: Problem) -> Array:
        constants = Constants.of(problem)
        own = problem.dim * math.log(max(problem.horizon, 2)) / jnp.sqrt(constants.bound)
        return constants.paper_ridge(self.ridge, own) * constants.unit
