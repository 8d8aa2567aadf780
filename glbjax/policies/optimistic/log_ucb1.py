"""The first policy of Faury et al. (2020)."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax.policies.optimistic.projection import projected
from glbjax.policies.parts.faury import observed_volume, ridge_and_radius
from glbjax.policies.parts.widened import Widened, most_promising
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import Constants, check_bounds


class LogUCB1(Policy):
    """The fitted mean plus a width that pays for the root of the worst curvature (Faury et al. 2020).

    The index is mean(x·theta) + L·√(4 + 8S)·√kappa·gamma·‖x‖, in the norm of the inverse of kappa·lambda·I + Σ x xᵀ,
    with `OFULog`'s lambda and gamma. A fit that lies outside the norm bound is projected as in the paper. That problem
    is not convex, and a local descent solves it.

    `variant="code"` has the authors' smaller, data-dependent width and no projection, which voids the guarantee. It
    refits in every round, where their code skips some.

    Args:
        delta: The chance that the confidence set may miss theta*.
        scale: Multiplies the width of the confidence bound. 1 is the paper's value, and less explores less.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is d·ln(1 + t).
        variant: "paper" for the constants of the proof, or "code" for those of the authors' code, which carry no
            guarantee.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    variant: str = fields.variant()
    proven_settings: ClassVar = {"scale": 1, "variant": "paper"}
    paper_scope: ClassVar = scope.Scope("Faury et al. (2020)", "fit + projection", scope.BERNOULLI, scope.FINITE)

    def check(self, problem: Problem) -> None:
        check_bounds(type(self).__name__, problem, uses_kappa=True)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Widened:
        return Widened.start(problem)

    def select(
        self, problem: Problem, state: Widened, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Widened, Decision]:
        constants = Constants.of(problem)
        ridge = ridge_and_radius(problem, self.ridge, self.delta, state.gram.t)[0] * constants.unit
        fit = state.history.fit(problem, state.fit, ridge=ridge)
        if self.variant == "paper":
            fit = projected(problem, state.history, ridge, fit)
        state = state._replace(fit=fit)
        return state, Decision(arm=most_promising(problem, self.confidence_set(problem, state), observation.arms, key))

    def update(self, problem: Problem, state: Widened, feedback: Feedback, key: PRNGKeyArray) -> Widened:
        return state.add(feedback)

    def confidence_set(self, problem: Problem, state: Widened) -> Ellipsoid:
        constants = Constants.of(problem)
        ridge, gamma = ridge_and_radius(problem, self.ridge, self.delta, state.gram.t)
        if self.variant == "paper":
            radius = jnp.sqrt((4 + 8 * constants.bound) * constants.kappa) * gamma
            matrix = state.gram.matrix(constants.kappa * ridge * constants.unit)
            return Ellipsoid(state.fit.theta, matrix, self.scale * radius)

        root = jnp.sqrt(ridge)
        hessian = state.history.hessian(problem, state.fit.theta, ridge=ridge * constants.unit)
        log = observed_volume(problem, hessian, ridge, self.delta)
        gamma = jnp.minimum(root / 2 + 2 * log / root, 1 + log)
        noise = jnp.minimum(jnp.sqrt(1 + 2 * constants.bound) * gamma, gamma + gamma**2 / root)
        radius = jnp.sqrt(constants.kappa) * noise + root * constants.bound / constants.curvature
        return Ellipsoid(state.fit.theta, state.gram.matrix(problem.dim * constants.unit), self.scale * radius)
