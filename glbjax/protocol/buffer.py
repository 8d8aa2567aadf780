"""The history where arms do not repeat. Its shapes never change."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from glbjax._backend.jaxprs import every_row
from glbjax.families.base import Family
from glbjax.protocol.history import AnyProblem, History, Variance
from glbjax.protocol.records import Feedback
from glbjax.protocol.sets import SublevelSet
from glbjax.protocol.windows import RowWindow
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.kernels.rows import CHUNK, Rows
from glbjax.solvers.perturbation import fitted_buffer_noise, unit_buffer_noise
from glbjax.solvers.solve import LBFGS_FROM, hessian, solve
from glbjax.solvers.summary import Summary, updated

_LEAST_ROOM = 1024
_DOUBLES_UP_TO = 16_384


def shared_room(rows: int) -> int:
    """Room for this many rows, rounded up so that nearby horizons give one shape and so share their compiled code."""
    power_of_two = max(_LEAST_ROOM, 2 ** math.ceil(math.log2(max(rows, 1))))
    if power_of_two <= _DOUBLES_UP_TO:
        return power_of_two
    step = power_of_two // 16  # which wastes at most an eighth
    return math.ceil(rows / step) * step


class RowBuffer(History):
    """One row for each feedback, with the rows on the last axis so that a pass over them vectorises.

    The rows are private, since changing them other than by `add` would leave the summary behind.
    """

    _x: Float[Array, "dim capacity"]
    _count: Float[Array, " capacity"]
    _total: Float[Array, " capacity"]
    size: Int[Array, ""]
    summary: Summary | None = None

    @staticmethod
    def empty(dim: int, capacity: int, family: Family | None = None) -> "RowBuffer":
        """Given a family, it keeps a summary of that family's loss if it can."""
        room = math.ceil(capacity / CHUNK) * CHUNK
        summary = None
        if family is not None and family.can_be_summarised:
            summary = Summary.empty(family, dim)
            if dim >= LBFGS_FROM and not summary.stays_accurate:  # it would hardly ever be used
                summary = None
        return RowBuffer(jnp.zeros((dim, room)), jnp.zeros(room), jnp.zeros(room), jnp.zeros((), jnp.int32), summary)

    @property
    def capacity(self) -> int:
        return self._count.shape[-1]

    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> "RowBuffer":
        kept = jnp.asarray(weight) != 0
        return self._with_row(feedback.arm.features, weight * feedback.count, weight * feedback.reward, kept)

    def _with_row(self, x: Array, count: ArrayLike, total: ArrayLike, kept: Array) -> "RowBuffer":
        full = self.size >= self.capacity
        # A write past the end is dropped.
        place = jnp.where(kept, jnp.minimum(self.size, self.capacity - 1), self.capacity)
        x = jnp.asarray(x, self._x.dtype)
        count = jnp.asarray(count, self._x.dtype)
        # A policy that adds more rows than there is room for makes its fits fail, rather than lose data unseen.
        total = jnp.where(full, jnp.nan, total).astype(self._x.dtype)
        size = self.size + (kept & ~full)
        rows = Rows(
            self._x.at[:, place].set(x, mode="drop"),
            self._count.at[place].set(count, mode="drop"),
            self._total.at[place].set(total, mode="drop"),
            size,
        )
        summary = self.summary
        if summary is not None:
            row = (jnp.where(kept, x, 0), jnp.where(kept, count, 0), jnp.where(kept, total, 0))
            summary = updated(summary, rows, row)
        return RowBuffer(rows.x, rows.count, rows.total, size, summary)

    def refilled(self, rows: Rows) -> "RowBuffer":
        """A buffer like this one that holds just these rows, as if they had been added in turn."""
        family = None if self.summary is None else self.summary.family

        def add_row(number: Array, so_far: RowBuffer) -> RowBuffer:
            return so_far._with_row(rows.x[:, number], rows.count[number], rows.total[number], jnp.ones((), bool))

        return lax.fori_loop(0, rows.size, add_row, RowBuffer.empty(len(self._x), self.capacity, family))

    def rows(self, problem: AnyProblem) -> Rows:
        return Rows(self._x, self._count, self._total, self.size)

    def discounted(self, factor: ArrayLike) -> "RowBuffer":
        summary = None if self.summary is None else self.summary.scaled(factor)
        # Every row is touched, so such a run has the limit of one that reads them all.
        return RowBuffer(self._x, self._count * factor, self._total * factor, every_row(self.size), summary)

    def windowed(self, size: int) -> History:
        return RowWindow.empty(len(self._x), size)

    # The rest are the methods of `History` that the summary can answer.

    def hessian(self, problem: AnyProblem, theta: Array, *, ridge: ArrayLike = 0.0) -> Float[Array, "dim dim"]:
        return hessian(problem.family, self.rows(problem), self.summary, theta, jnp.asarray(ridge, float))

    def fit(
        self,
        problem: AnyProblem,
        start: Estimate | Array | None = None,
        *,
        ridge: ArrayLike = 0.0,
        norm_bound: ArrayLike | None = None,
        shift: Array | None = None,
    ) -> Estimate:
        theta = start.theta if isinstance(start, Estimate) else start
        rows = self.rows(problem)
        return solve(problem.family, rows, theta, ridge=ridge, norm_bound=norm_bound, shift=shift, summary=self.summary)

    def sublevel_set(
        self, problem: AnyProblem, center: Estimate | Array, threshold: ArrayLike, *, ridge: ArrayLike | None = None
    ) -> SublevelSet:
        from_rows = super().sublevel_set(problem, center, threshold, ridge=ridge)
        return SublevelSet(from_rows.region._replace(summary=self.summary))

    def noise(self, problem: AnyProblem, variance_fn: Variance, key: PRNGKeyArray) -> Float[Array, " dim"]:
        if callable(variance_fn) or self.summary is None:
            return super().noise(problem, variance_fn, key)
        unit = unit_buffer_noise(self.rows(problem), self.summary, jax.random.key_data(key)[-2:])
        return jnp.sqrt(variance_fn) * unit / problem.family.dispersion

    def fitted_noise(self, problem: AnyProblem, theta: Array, key: PRNGKeyArray) -> Float[Array, " dim"]:
        theta = jnp.asarray(theta, float)
        key_data = jax.random.key_data(key)[-2:]
        return fitted_buffer_noise(problem.family, self.rows(problem), self.summary, theta, key_data)
