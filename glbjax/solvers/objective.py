"""The penalised, shifted loss that both solvers minimise, and how far to step along a direction."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax._backend.batching import seed_count
from glbjax.families.base import Family
from glbjax.solvers import domain
from glbjax.solvers.kernels.layout import Matrices, Scalars, Vectors, dot
from glbjax.solvers.kernels.linalg import add_diagonal
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.loss import Loss
from glbjax.solvers.summary import Summary
from glbjax.solvers.taylor import Errors

_SEARCH_LIMIT = 40


class Task(NamedTuple):
    """Minimise loss(theta) + ridge·‖theta‖²/2 - shift·theta from `start`, over ‖theta‖ <= norm_bound if given.

    For one seed, `start` and `shift` have shape (dim,), and `ridge` and `norm_bound` are scalars.
    """

    family: Family
    rows: Rows
    start: Array
    ridge: Array
    shift: Array
    norm_bound: Array | None
    summary: Summary | None = None


class _Bracket(NamedTuple):
    """The state of a line search: the loss is still falling at the length `low`, and no length exceeds `high`."""

    tries: Array
    low: Scalars
    high: Scalars
    active: Array
    """Which seeds are still searching, of shape (seeds,)."""


class Objective:
    """A block of tasks, with the seeds on the last axis. Its `start` is the tasks' own, made finite and feasible."""

    def __init__(self, task: Task) -> None:
        block_size = seed_count(task)
        self.loss = Loss(task.family, task.rows, task.summary, task.ridge, block_size)
        self.likelihood = self.loss.likelihood
        self.ridge = task.ridge
        self.shift = task.shift.T
        self.norm_bound = task.norm_bound
        self.half_line = task.family.half_line
        start = jnp.broadcast_to(task.start.T, (task.start.shape[1], block_size))
        start = jnp.where(jnp.isfinite(start).all(axis=0), start, 0)
        if self.half_line:
            start = domain.enter(self.likelihood, start)
        self.start = self.inside(start)

    def inside(self, theta: Vectors) -> Vectors:
        """Rescales the points that lie outside the ball."""
        if self.norm_bound is None:
            return theta
        norm = jnp.sqrt(dot(theta, theta))
        return jnp.where(norm > self.norm_bound, theta * (self.norm_bound / norm), theta)

    def gradient(self, theta: Vectors, wanted: Array) -> Vectors:
        """The gradient, with the ridge and the shift. Here and below, only the wanted seeds' results are used."""
        return self.likelihood.only(wanted).gradient(theta) + self._penalty_gradient(theta)

    def derivatives(self, theta: Vectors, wanted: Array, allowed: Scalars) -> tuple[Vectors, Matrices, Errors | None]:
        """The gradient, to within `allowed` standard errors, and a Hessian to steer by."""
        gradient, hessian, errors = self.loss.derivatives(theta, wanted, allowed)
        return gradient + self._penalty_gradient(theta), add_diagonal(hessian, self.ridge), errors

    def slope(self, theta: Vectors, step: Vectors, wanted: Array) -> Scalars:
        """The derivative along `step`."""
        return self.likelihood.only(wanted).slope(theta, step) + dot(self._penalty_gradient(theta), step)

    def bend(self, theta: Vectors, step: Vectors, wanted: Array) -> Scalars:
        """The second derivative along `step`."""
        return self.likelihood.only(wanted).bend(theta, step) + self.ridge * dot(step, step)

    def _penalty_gradient(self, theta: Vectors) -> Vectors:
        return self.ridge * theta - self.shift

    def step_length(self, theta: Vectors, step: Vectors, reach: Scalars, search: Array, longest: Scalars) -> Scalars:
        """A length that lowers the loss, for a `step` that minimises the quadratic model along its line.

        Self-concordance guarantees that log1p(reach)/reach does (Sun and Tran-Dinh), and that 1 does when
        reach <= 1. That length crawls along a flat tail, so the seeds marked in `search` bisect between it and
        `longest`. The loss is convex, so it is still falling wherever its slope is not positive: no value of
        the loss is needed, and float32 could not compare two of them anyway.

        On a half-line the guaranteed length is Nesterov's 2/(2 + reach). Past the domain the slope is NaN.
        """

        def unfinished(bracket: _Bracket) -> Array:
            return bracket.active.any() & (bracket.tries < _SEARCH_LIMIT)

        def narrow(bracket: _Bracket) -> _Bracket:
            tries, low, high, active = bracket
            probe = jnp.where(tries == 0, high, jnp.sqrt(low) * jnp.sqrt(high))
            falling = self.slope(theta + probe * step, step, active) <= 0
            low = jnp.where(active & falling, probe, low)
            high = jnp.where(falling, high, probe)
            return _Bracket(tries + 1, low, high, active & ((high - low) * reach > 1))

        short = reach <= 1
        damped = 2 / (2 + reach) if self.half_line else jnp.log1p(reach) / reach
        safe = jnp.where(short, 1, damped)
        first = _Bracket(tries=jnp.zeros((), jnp.int32), low=safe, high=longest, active=search)
        return lax.while_loop(unfinished, narrow, first).low
