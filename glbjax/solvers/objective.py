"""The penalised, shifted loss that both solvers minimise, and how far to step along a direction."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax._backend.batching import seed_count
from glbjax.families.base import Family
from glbjax.solvers import domain
from glbjax.solvers.kernels.linalg import Matrices, Scalars, Vectors, add_diagonal, dot
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.likelihood import Likelihood

_SEARCH_LIMIT = 40


class Task(NamedTuple):
    """Minimise loss(theta) + ridge·‖theta‖²/2 - shift·theta from `start`, over ‖theta‖ <= norm_bound if given."""

    family: Family
    rows: Rows
    start: Array
    ridge: Array
    shift: Array
    norm_bound: Array | None


def tolerance(dtype: jnp.dtype) -> float:
    """The squared Newton decrement at which a solve stops. Its unit is the squared standard error of theta."""
    return 1e-3 if jnp.finfo(dtype).bits <= 32 else 1e-10


class Objective:
    """A block of tasks, with the seeds on the last axis."""

    def __init__(self, task: Task) -> None:
        seeds = seed_count(task)
        self.likelihood = Likelihood(task.family, task.rows, seeds)
        self.ridge, self.shift, self.norm_bound = task.ridge, task.shift.T, task.norm_bound
        start = jnp.broadcast_to(task.start.T, (task.start.shape[1], seeds))
        start = jnp.where(jnp.isfinite(start).all(axis=0), start, 0)
        self.half_line = task.family.half_line
        self.start = self.inside(domain.enter(self.likelihood, start) if self.half_line else start)

    def inside(self, theta: Vectors) -> Vectors:
        """Rescales the points that lie outside the ball."""
        if self.norm_bound is None:
            return theta
        norm = jnp.sqrt(dot(theta, theta))
        return jnp.where(norm > self.norm_bound, theta * (self.norm_bound / norm), theta)

    def gradient(self, theta: Vectors) -> Vectors:
        return self.likelihood.gradient(theta) + self._penalty_gradient(theta)

    def derivatives(self, theta: Vectors) -> tuple[Vectors, Matrices]:
        gradient, hessian = self.likelihood.derivatives(theta)
        return gradient + self._penalty_gradient(theta), add_diagonal(hessian, self.ridge)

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

        def narrow(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
            tries, low, high, active = carry
            probe = jnp.where(tries == 0, high, jnp.sqrt(low) * jnp.sqrt(high))
            point = theta + probe * step
            falling = self.likelihood.slope(point, step) + dot(self._penalty_gradient(point), step) <= 0
            low, high = jnp.where(active & falling, probe, low), jnp.where(falling, high, probe)
            return tries + 1, low, high, active & ((high - low) * reach > 1)

        safe = jnp.where(reach <= 1, 1, 2 / (2 + reach) if self.half_line else jnp.log1p(reach) / reach)
        start = (jnp.zeros((), jnp.int32), safe, longest, search)
        return lax.while_loop(lambda carry: carry[3].any() & (carry[0] < _SEARCH_LIMIT), narrow, start)[1]
