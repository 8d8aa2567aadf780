"""The convex relaxation of Abeille, Faury and Calauzènes (2021)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts.widened import observed_volume, ridge_and_radius
from glbjax.protocol import Decision, Estimate, Feedback, History, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import Constants, check_bounds
from glbjax.protocol.sets import SublevelSet


class State(NamedTuple):
    fit: Estimate
    center: Estimate
    """The fit within the norm bound."""
    history: History
    pulls: Array
    ridge: Array
    threshold: Array
    """Above the centre's penalised loss."""


class OFULogR(Policy):
    """Optimism over a sublevel set of the penalised loss (Abeille, Faury and Calauzènes 2021).

    The set is the part of the ball where that loss is at most c above its minimum. With `OFULog`'s lambda and gamma, c
    = (gamma + gamma²/√lambda)².

    `variant="code"` has the authors' smaller, data-dependent gamma, and c = (gamma + gamma²/lambda)², which voids the
    guarantee. Their code's norm bound S², its few solver steps and its skipped refits are not copied.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius of the confidence set. 1 is the paper's value, and less explores less.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is d·ln(1 + t).
        variant: "paper" for the constants of the proof, or "code" for those of the authors' code, which carry no
            guarantee.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    variant: str = fields.variant()
    proven_settings = {"scale": 1, "variant": "paper"}
    paper_scope = scope.Scope("Abeille, Faury and Calauzènes (2021)", "2 fits + search", scope.BERNOULLI, scope.FINITE)
    uneven_work = True
    check = check_bounds

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        blank = Estimate.zeros(problem.dim)
        return State(blank, blank, problem.history(), jnp.zeros((), jnp.int32), jnp.ones(()), jnp.ones(()))

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        paper_ridge, gamma = ridge_and_radius(problem, self.ridge, self.delta, state.pulls + 1.0)
        ridge = paper_ridge * Constants.of(problem).unit
        fit = state.history.fit(problem, state.fit, ridge=ridge)
        center = state.history.fit(problem, fit, ridge=ridge, norm_bound=problem.norm_bound)
        state = state._replace(fit=fit, center=center, ridge=ridge)

        # The paper's level is above the loss at the free fit, which may lie below the centre's.
        below = self.confidence_set(problem, state).excess(fit.theta)
        state = state._replace(threshold=self.scale**2 * self._level(problem, state, paper_ridge, gamma) + below)
        return state, Decision(arm=self.confidence_set(problem, state).best(observation.arms, key))

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        return state._replace(history=state.history.add(feedback), pulls=state.pulls + 1)

    def confidence_set(self, problem: Problem, state: State) -> SublevelSet:
        return state.history.sublevel_set(problem, state.center, state.threshold, ridge=state.ridge)

    def _level(self, problem: Problem, state: State, ridge: Array, gamma: Array) -> Array:
        """The c of the docstring, given lambda in the paper's units."""
        root = jnp.sqrt(ridge)
        if self.variant == "paper":
            return (gamma + gamma**2 / root) ** 2
        hessian = state.history.hessian(problem, state.fit.theta, ridge=state.ridge)
        log = observed_volume(problem, hessian, ridge, self.delta)
        bound = Constants.of(problem).bound
        gamma = jnp.minimum(root * (bound + 0.5) + 2 * log / root, root * bound + log)
        return (gamma + gamma**2 / ridge) ** 2
