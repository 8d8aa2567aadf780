"""Abeille, Faury and Calauzènes (2021)."""

import math
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax._backend.summation import RunningSum
from glbjax.core import scope
from glbjax.core.history import History
from glbjax.core.records import Decision, Feedback, Observation, Problem
from glbjax.core.sets import within_ball
from glbjax.errors import InputError
from glbjax.policies.parts.constants import Constants
from glbjax.policies.widths import WidthPolicy


def ridge_and_radius(problem: Problem, ridge: ArrayLike | None, delta: ArrayLike, t: Array) -> tuple[Array, Array]:
    """lambda_t, in the paper's units, and gamma_t (Faury et al. 2020)."""
    c, d = Constants.of(problem), problem.dim
    ridge = c.paper_ridge(ridge, d * jnp.log1p(t))
    log = d * math.log(2) - jnp.log(delta) + d / 2 * jnp.log1p(c.curvature * t / (d * ridge))
    return ridge, jnp.sqrt(ridge) * (c.bound + 0.5) + 2 * log / jnp.sqrt(ridge)


def _terms(problem: Problem, points: Array, x: Array, count: Array, total: Array) -> Array:
    """One row's part of the gradient and the Hessian at each of the points, of shape (2, points)."""
    a, b = jnp.pad(x, (0, 2 - len(x)))
    z = a * points[0] + b * points[1]
    residual, weight = problem.family.residual(z, count, total), count * problem.family.curvature(z)
    return jnp.stack([residual * a, residual * b, weight * a * a, weight * a * b, weight * b * b])


def _distance(points: Array, sums: Array, ridge: Array) -> Array:
    """The norm of the penalised gradient in the inverse Hessian."""
    u, v, aa, ab = sums[0] + ridge * points[0], sums[1] + ridge * points[1], sums[2] + ridge, sums[3]
    return jnp.sqrt(u**2 / aa + (v - ab / aa * u) ** 2 / jnp.maximum(sums[4] + ridge - ab**2 / aa, ridge))


class State(NamedTuple):
    sums: RunningSum
    pulls: Array
    history: History
    """Only coverage reads it."""


class _Set(NamedTuple):
    problem: Problem
    history: History
    ridge: Array
    radius: Array

    def contains(self, theta: Array) -> Array:
        point = jnp.pad(theta, (0, 2 - len(theta)))
        sums = self.history.sum(self.problem, lambda *row: _terms(self.problem, point, *row))
        return within_ball(theta, self.problem.norm_bound) & (_distance(point, sums, self.ridge) <= self.radius)


class OFULog(WidthPolicy):
    """Optimism over a non-convex set, searched on a grid, for d ≤ 2 (Abeille, Faury and Calauzènes 2021).

    The set holds each theta of the ball at which the penalised gradient, in the norm of the inverse Hessian, is at most
    gamma_t. By default the ridge is d·ln(1 + t).

    The grid is an approximation. It has `resolution` circles of 4·resolution points, and the one nearest to the set
    always counts as in it. Raise it once the set's width nears S/resolution.
    """

    resolution: int = eqx.field(static=True)
    _costly: ClassVar[bool] = True
    _scope: ClassVar = scope.Scope(
        "Abeille, Faury and Calauzènes (2021)",
        "K·resolution²",
        scope.BERNOULLI,
        scope.FINITE._replace(name="finite, d ≤ 2"),
    )

    def __init__(
        self, *, delta: float = 0.05, scale: float = 1.0, ridge: float | None = None, resolution: int = 16
    ) -> None:
        super().__init__(delta=delta, scale=scale, ridge=ridge)
        self.resolution = validation.integer("resolution", resolution, minimum=1, maximum=512)

    def check(self, problem: Problem) -> None:
        if problem.dim > 2:
            raise InputError(f"OFULog searches a grid, so it takes 1 or 2 features, not {problem.dim}")
        super().check(problem)

    def _grid(self, problem: Problem) -> Array:
        count = 4 * self.resolution
        if problem.dim == 1:
            unit: np.ndarray = np.linspace(-1, 1, count * self.resolution) + 0j
        else:
            radii = np.arange(1, self.resolution + 1) / self.resolution
            unit = np.outer(radii, np.exp(2j * np.pi * np.arange(count) / count)).ravel()
        return jnp.asarray(np.stack([unit.real, unit.imag]), float) * problem.norm_bound

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        return State(RunningSum.zeros((5, 4 * self.resolution**2)), jnp.zeros((), jnp.int32), problem.history())

    def confidence_set(self, problem: Problem, state: State) -> _Set:
        ridge, radius = ridge_and_radius(problem, self.ridge, self.delta, state.pulls + 1.0)
        return _Set(problem, state.history, ridge * Constants.of(problem).unit, self.scale * radius)

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        grid, kept = self._grid(problem), self.confidence_set(problem, state)
        distance = _distance(grid, state.sums.value, kept.ridge)
        inside = distance <= jnp.maximum(kept.radius, distance.min())
        values = sum(observation.arms.rows[:, i, None] * grid[i] for i in range(problem.dim))
        scores = jnp.where(inside, values, -jnp.inf).max(axis=1)
        return state, Decision(arm=observation.arms.argmax(jnp.where(inside.any(), scores, jnp.nan), key))

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        terms = _terms(problem, self._grid(problem), feedback.arm.features, feedback.count, feedback.reward)
        return State(state.sums.add(terms), state.pulls + 1, state.history.add(feedback))
