"""Abeille, Faury and Calauzènes (2021)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts.widened import ridge_and_radius
from glbjax.protocol import (
    Decision,
    Feedback,
    InputError,
    Observation,
    Policy,
    Problem,
    Refusal,
    RunningSum,
    fields,
    scope,
)
from glbjax.protocol.constants import Constants, check_bounds
from glbjax.protocol.history import History
from glbjax.protocol.sets import within_ball


def _terms(problem: Problem, points: Array, x: Array, count: Array, total: Array) -> Array:
    """One row's part of the gradient (2 entries) and of the Hessian (3 entries), at `points` of shape (2, points)."""
    a, b = jnp.pad(x, (0, 2 - len(x)))
    z = a * points[0] + b * points[1]
    residual = problem.family.residual(z, count, total)
    weight = count * problem.family.curvature(z)
    return jnp.stack([residual * a, residual * b, weight * a * a, weight * a * b, weight * b * b])


def _distance(points: Array, sums: Array, ridge: Array) -> Array:
    """The norm of the penalised gradient (u, v) in the inverse of the Hessian [[aa, ab], [ab, bb]]."""
    u = sums[0] + ridge * points[0]
    v = sums[1] + ridge * points[1]
    aa = sums[2] + ridge
    ab = sums[3]
    bb = sums[4] + ridge
    return jnp.sqrt(u**2 / aa + (v - ab / aa * u) ** 2 / jnp.maximum(bb - ab**2 / aa, ridge))


class State(NamedTuple):
    sums: RunningSum
    """The gradient and the Hessian at each point of the grid."""
    pulls: Array
    history: History | None
    """Only the set's `contains` reads it, so it is kept only if that will be asked."""


class _Set(NamedTuple):
    problem: Problem
    history: History | None
    ridge: Array
    radius: Array

    def contains(self, theta: Array) -> Array:
        if self.history is None:
            raise Refusal("OFULog can test a point only if the metric declares tests_sets")
        point = jnp.pad(theta, (0, 2 - len(theta)))
        sums = self.history.sum(self.problem, lambda *row: _terms(self.problem, point, *row))
        return within_ball(theta, self.problem.norm_bound) & (_distance(point, sums, self.ridge) <= self.radius)


class OFULog(Policy):
    """Optimism over a non-convex set, searched on a grid, for d ≤ 2 (Abeille, Faury and Calauzènes 2021).

    The set holds each theta of the ball at which the penalised gradient, in the norm of the inverse Hessian, is at most
    gamma_t.

    The grid is an approximation. It has `resolution` circles of 4·resolution points, and the one nearest to the set
    always counts as in it. Raise it once the set's width nears S/resolution.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius of the confidence set. 1 is the paper's value, and less explores less.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is d·ln(1 + t).
        resolution: The number of circles in the grid, up to 512.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    resolution: int = fields.whole("resolution", 16, minimum=1, maximum=512)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope(
        "Abeille, Faury and Calauzènes (2021)",
        "K·resolution²",
        scope.BERNOULLI,
        scope.FINITE._replace(name="finite, d ≤ 2"),
    )
    uneven_work = True

    def check(self, problem: Problem) -> None:
        if problem.dim > 2:
            raise InputError(f"OFULog searches a grid, so it takes 1 or 2 features, not {problem.dim}")
        check_bounds(self, problem)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        history = problem.history() if problem.sets_tested else None
        return State(RunningSum.zeros((5, 4 * self.resolution**2)), jnp.zeros((), jnp.int32), history)

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        grid = self._grid(problem)
        kept = self.confidence_set(problem, state)
        distance = _distance(grid, state.sums.value, kept.ridge)
        inside = distance <= jnp.maximum(kept.radius, distance.min())
        values = sum(observation.arms.rows[:, i, None] * grid[i] for i in range(problem.dim))
        scores = jnp.where(inside, values, -jnp.inf).max(axis=1)
        return state, Decision(arm=observation.arms.argmax(jnp.where(inside.any(), scores, jnp.nan), key))

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        terms = _terms(problem, self._grid(problem), feedback.arm.features, feedback.count, feedback.reward)
        history = None if state.history is None else state.history.add(feedback)
        return State(state.sums.add(terms), state.pulls + 1, history)

    def confidence_set(self, problem: Problem, state: State) -> _Set:
        ridge, radius = ridge_and_radius(problem, self.ridge, self.delta, state.pulls + 1.0)
        return _Set(problem, state.history, ridge * Constants.of(problem).unit, self.scale * radius)

    def _grid(self, problem: Problem) -> Array:
        """The points that are searched, of shape (2, points). With one feature, the second row is 0."""
        per_circle = 4 * self.resolution
        if problem.dim == 1:
            line = np.linspace(-1, 1, per_circle * self.resolution)
            unit = np.stack([line, np.zeros_like(line)])
        else:
            circles = np.arange(1, self.resolution + 1) / self.resolution
            angles = 2 * np.pi * np.arange(per_circle) / per_circle
            unit = np.stack([np.outer(circles, np.cos(angles)).ravel(), np.outer(circles, np.sin(angles)).ravel()])
        return jnp.asarray(unit, float) * problem.norm_bound
