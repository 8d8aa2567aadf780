"""Russac, Faury, Cappé and Garivier (2021)."""

import math

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.drift.discounting import Weighted, from_changes
from glbjax.policies.parts.widened import most_promising
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import Constants, check_kappa


class SCDGLUCB(Policy):
    """A discounted fit with no projection, for a theta* that jumps (Russac, Faury, Cappé and Garivier 2021).

    With `GLBWeightUCB`'s weights and norm, and lambda = d·ln T, the index is mean(x·theta) + beta·√kappa·‖x‖. Here beta
    = L·√lambda·(1 + B + rho·√((1 + B)/lambda) + rho²/lambda)^(3/2), where B = S + (2SL + R)/(T·lambda·(1 - w)) for
    rewards in [0, R] and the discount w, and rho = √lambda/(2R) + 2R·(ln(T/delta) + d·ln 2 + d·ln(1 + L·(1 -
    T⁻²)/(d·lambda·(1 - w²)))/2)/√lambda. These are unconfirmed: they were not checked against the paper.

    By default w is 1 - (Γ/(√kappa·d·T))^(2/3), for Γ jumps. Where theta* moves otherwise, it is `SCBWeightUCB`'s.

    Args:
        discount: The factor by which each old reward's weight shrinks in a round, up to 1. The default is described
            above.
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the width of the confidence bound. 1 is the paper's value, and less explores less.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is d·ln T.
    """

    discount: float | None = fields.share("discount", None)
    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    paper_scope = scope.Scope("Russac, Faury, Cappé and Garivier (2021)", "fit", scope.BOUNDED, scope.FINITE)
    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> Weighted:
        return Weighted.start(problem)

    def select(
        self, problem: Problem, state: Weighted, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Weighted, Decision]:
        state = state.at_choice(observation.t, self._discount(problem))
        ridge = self._ridge(problem) * Constants.of(problem).unit / problem.family.dispersion
        state = state._replace(fit=state.history.fit(problem, state.fit, ridge=ridge))
        return state, Decision(arm=most_promising(problem, self.confidence_set(problem, state), observation.arms, key))

    def update(self, problem: Problem, state: Weighted, feedback: Feedback, key: PRNGKeyArray) -> Weighted:
        return state.add(feedback, self._discount(problem))

    def confidence_set(self, problem: Problem, state: Weighted) -> Ellipsoid:
        constants = Constants.of(problem)
        kappa = constants.kappa
        ridge = self._ridge(problem)
        discount = self._discount(problem)
        horizon = float(problem.horizon)
        largest = problem.family.reward_range[1]
        # With no discount, nothing is forgotten and there is no bias to pay for.
        memory = jnp.where(discount < 1, (1 - horizon**-2) / (1 - discount**2), horizon)
        bias = (2 * constants.bound * constants.curvature + largest) / (horizon * ridge * (1 - discount))
        padded = 1 + constants.bound + jnp.where(discount < 1, bias, 0)
        volume = problem.dim * (math.log(2) + jnp.log1p(constants.curvature * memory / (problem.dim * ridge)) / 2)
        root = jnp.sqrt(ridge)
        rho = root / (2 * largest) + 2 * largest * (jnp.log(horizon / self.delta) + volume) / root
        radius = jnp.sqrt(kappa) * root * (padded + rho * jnp.sqrt(padded / ridge) + rho**2 / ridge) ** 1.5
        return Ellipsoid(state.fit.theta, state.gram.matrix(kappa * ridge * constants.unit), self.scale * radius)

    def _ridge(self, problem: Problem) -> Array:
        """The paper's lambda."""
        constants = Constants.of(problem)
        return constants.paper_ridge(self.ridge, problem.dim * math.log(max(problem.horizon, 2)))

    def _discount(self, problem: Problem) -> Array:
        return from_changes(problem, self.discount)
