"""The interface of a history."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from glbjax._backend import keys
from glbjax._backend.barriers import settled
from glbjax._backend.batching import block_max, over_seeds, seed_count
from glbjax.families.base import Family
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.kernels.rows import CHUNK, ArmRows, Rows, combined, fold_chunks
from glbjax.solvers.solve import hessian, solve

if TYPE_CHECKING:
    from glbjax.core.records import Feedback, Problem

T = TypeVar("T")


def _draws(variance: Array, key_data: Array, numbers: Array) -> Array:
    """N(0, variance) for a table's rows, with the seeds on the last axis."""
    white = keys.normal_grid(*settled((key_data[:, 0], key_data[:, 1])), numbers)
    return jnp.multiply(*settled((jnp.sqrt(variance), white)))


@over_seeds
def _noise(x: Array, variance: Array, key_data: Array, first: Array) -> Array:
    """Σ z·x with z ~ N(0, variance), for the rows numbered from `first`. The longer axis goes last, to vectorise."""
    numbers = first[:, None] + jnp.arange(variance.shape[1])
    if variance.shape[1] >= CHUNK:
        white = keys.normal_grid(key_data[:, :1], key_data[:, 1:], numbers)
        return (x * settled(jnp.sqrt(variance) * white)[:, None]).sum(axis=2)
    return settled(combined(x.transpose(1, 2, 0), _draws(variance.T, key_data, numbers.T))).T


@over_seeds
def _table_noise(family: Family, rows: Rows, theta: Array, key_data: Array) -> Array:
    """`_noise` at the variances that theta predicts, without leaving the solvers' layout."""
    table = ArmRows(family, rows, seed_count((family, rows, theta, key_data)))
    variance = jnp.where(table.count == 0, 0, table.count * family.variance(table.scores(theta.T)))
    return settled(table.combination(_draws(variance, key_data, jnp.arange(len(variance))[:, None]))).T


class History(eqx.Module):
    """The pulls and rewards so far. `problem.history()` gives an empty one.

    It is a set of rows (x, count, reward_sum). Pulls of one arm may or may not share a row, so whatever a policy
    computes from it must be additive in `count` and `reward_sum`.
    """

    @abc.abstractmethod
    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> History:
        """The history with `feedback` counted `weight` times. A weight of 0 skips it, far faster than a branch."""

    @abc.abstractmethod
    def _rows(self, problem: Problem) -> Rows:
        """The data in the form that the solvers take."""

    def _fold(self, problem: Problem, fn: Callable[[Rows, ArrayLike], T]) -> T:
        rows = self._rows(problem)
        return fn(rows, 0) if rows.size is None else fold_chunks(fn, rows, block_max(rows.size))

    def sum(self, problem: Problem, fn: Callable[[Array, Array, Array], T]) -> T:
        """The sum over the rows of `fn(x, count, reward_sum)`, which may return any pytree of arrays."""

        def term(x: Array, count: Array, total: Array) -> T:
            return jax.tree.map(lambda value: jnp.where(count == 0, 0, value), fn(x, count, total))

        def part(rows: Rows, _: ArrayLike) -> T:
            terms = jax.vmap(term)(rows.x.T, rows.count, rows.total)
            return jax.tree.map(lambda values: values.sum(axis=0), terms)

        return self._fold(problem, part)

    def noise(
        self, problem: Problem, variance_fn: Callable[[Array], ArrayLike], key: PRNGKeyArray
    ) -> Float[Array, " dim"]:
        """The `shift` that amounts to adding independent N(0, variance_fn(x)) noise z to every past reward.

        That is Σ z·x / g. The pulls in one row share one draw with their summed variance, which is exact.
        """

        def part(rows: Rows, first: ArrayLike) -> Array:
            variance = jnp.where(rows.count == 0, 0, rows.count * jax.vmap(variance_fn)(rows.x.T))
            return _noise(rows.x, variance, jax.random.key_data(key)[-2:], first)

        return self._fold(problem, part) / problem.family.dispersion

    def _fitted_noise(self, problem: Problem, theta: Array, key: PRNGKeyArray) -> Array:
        """`noise`, with the variance of a reward under theta."""
        rows, family = self._rows(problem), problem.family
        if rows.size is not None:
            return self.noise(problem, lambda x: family.variance((x * theta).sum()), key)
        return _table_noise(family, rows, theta, jax.random.key_data(key)[-2:]) / family.dispersion

    def hessian(self, problem: Problem, theta: Array, *, ridge: ArrayLike = 0.0) -> Float[Array, "dim dim"]:
        """ridge·I + Σ count·psi''(x·theta)·x xᵀ / g. `sum` gives the same, more slowly."""
        return hessian(problem.family, self._rows(problem), theta, jnp.asarray(ridge, float))

    def fit(
        self,
        problem: Problem,
        start: Estimate | Array | None = None,
        *,
        ridge: ArrayLike = 0.0,
        norm_bound: ArrayLike | None = None,
        shift: Array | None = None,
    ) -> Estimate:
        """Minimises the loss + ridge·‖theta‖²/2 - shift·theta, over ‖theta‖ <= norm_bound if given.

        Keep the result in the policy's state: that is where the runner counts refits and failures.
        """
        theta = start.theta if isinstance(start, Estimate) else start
        return solve(problem.family, self._rows(problem), theta, ridge=ridge, norm_bound=norm_bound, shift=shift)
