"""The projection of Faury et al. (2020), for a logistic fit that lies outside the norm bound."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array

from glbjax._backend.precision import tolerance
from glbjax.protocol import Estimate, History, Problem, solve, when
from glbjax.protocol.sets import within_ball
from glbjax.solvers.estimate import Status
from glbjax.solvers.online import projected_step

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
