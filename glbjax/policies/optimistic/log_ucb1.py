"""The first policy of Faury et al. (2020)."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts.widened import Widened, most_promising, observed_volume, ridge_and_radius
from glbjax.protocol import Decision, Estimate, Feedback, Observation, Policy, Problem, Status, fields, scope, when
from glbjax.protocol.constants import Constants, check_kappa, tolerance
from glbjax.protocol.history import History
from glbjax.protocol.matrices import projected_step, solve
from glbjax.protocol.sets import Ellipsoid, within_ball

_ITERATION_LIMIT = 200


class _Point(NamedTuple):
    theta: Array
    distance: Array
    """The square of D at theta."""
    slope: Array
    """Half of its gradient."""
    hessian: Array
    """That of the penalised loss. It is close to half of the Hessian of D²."""


class _Descent(NamedTuple):
    point: _Point
    length: Array
    """That of the next step, as a share of a whole one."""
    steps: Array
    done: Array


def _point(problem: Problem, history: History, ridge: Array, theta: Array) -> _Point:
    family = problem.family
    gradient = history.gradient(problem, theta, ridge=ridge)
    hessian = history.hessian(problem, theta, ridge=ridge)
    direction = solve(hessian, gradient)

    def bend(x: Array, count: Array, total: Array) -> Array:
        z = (x * theta).sum()
        third_derivative = family.curvature(z) * (1 - 2 * family.mean(z))
        return count * third_derivative * (x * direction).sum() ** 2 * x

    return _Point(theta, gradient @ direction, gradient - history.sum(problem, bend) / 2, hessian)


def projected(problem: Problem, history: History, ridge: Array, fit: Estimate) -> Estimate:
    """The fit if it lies within the norm bound, and else a local minimiser there of D.

    D(theta) is the norm of the penalised loss's gradient, in the inverse of its Hessian at theta. It is not convex. The
    descent starts from the fit's projection in the norm of its own Hessian.
    """
    bound = jnp.asarray(problem.norm_bound, float)
    outside = ~within_ball(fit.theta, bound)
    close_enough = tolerance(fit.theta.dtype) ** 2

    def unfinished(state: _Descent) -> Array:
        return ~state.done & (state.steps < _ITERATION_LIMIT)

    def iterate(state: _Descent) -> _Descent:
        here = state.point
        theta = projected_step(here.theta, state.length * here.slope, here.hessian, bound).theta
        there = _point(problem, history, ridge, theta)
        lower = there.distance < here.distance
        move = theta - here.theta
        return _Descent(
            point=optax.tree.where(lower, there, here),
            length=jnp.where(lower, state.length, state.length / 2),
            steps=state.steps + 1,
            done=move @ here.hessian @ move <= close_enough,
        )

    def descend() -> Estimate:
        hessian = history.hessian(problem, fit.theta, ridge=ridge)
        start = projected_step(fit.theta, jnp.zeros_like(fit.theta), hessian, bound).theta
        first = _Descent(_point(problem, history, ridge, start), jnp.ones(()), jnp.zeros((), jnp.int32), ~outside)
        last = lax.while_loop(unfinished, iterate, first)
        status = jnp.where(last.done, fit.status, int(Status.ITERATION_LIMIT))
        return Estimate(theta=last.point.theta, status=status, steps=last.steps, counted=fit.counted)

    return when(outside, descend, fit)


class LogUCB1(Policy):
    """The fitted mean plus a width that pays for the root of the worst curvature (Faury et al. 2020).

    The index is mean(x·theta) + L·√(4 + 8S)·√kappa·gamma·‖x‖, in the norm of the inverse of kappa·lambda·I + Σ x xᵀ,
    with `OFULog`'s lambda and gamma. A fit that lies outside the norm bound is projected as in the paper. That problem
    is not convex, and a local descent solves it.

    `variant="code"` has the authors' smaller, data-dependent width and no projection, which voids the guarantee. It
    refits in every round, where their code skips some.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the width of the confidence bound. 1 is the paper's value, and less explores less.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is d·ln(1 + t).
        variant: "paper" for the constants of the proof, or "code" for those of the authors' code, which carry no
            guarantee.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    variant: str = fields.variant()
    proven_settings = {"scale": 1, "variant": "paper"}
    paper_scope = scope.Scope("Faury et al. (2020)", "fit + projection", scope.BERNOULLI, scope.FINITE)
    check = check_kappa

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
