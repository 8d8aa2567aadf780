"""What a policy can ask of its past pulls and rewards, and the histories that hold them."""

from __future__ import annotations

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from glbjax._backend import keys
from glbjax._backend.arithmetic import RunningSum
from glbjax._backend.batching import block_max, where
from glbjax._backend.compiling import stays_compiled
from glbjax.errors import InputError, Refusal
from glbjax.families.base import Family
from glbjax.protocol.records import Feedback
from glbjax.protocol.sets import SublevelSet
from glbjax.solvers.kernels.noise import fitted_table_noise, row_noise
from glbjax.solvers.kernels.rows import CHUNK, Rows, fold_chunks, sum_chunks
from glbjax.solvers.optimistic import Region
from glbjax.solvers.perturbation import fitted_buffer_noise, unit_buffer_noise
from glbjax.solvers.solve import LBFGS_FROM, Estimate, hessian, solve
from glbjax.solvers.summary import Summary, updated

if TYPE_CHECKING:  # a problem makes histories
    from glbjax.protocol.problem import Problem

T = TypeVar("T")
Variance = Callable[[Array], ArrayLike] | ArrayLike
"""A function of an arm's features, or one number for all arms."""


class Minibatch(NamedTuple):
    """Some rows of a history. In each of the first four, the first axis has an entry for each draw.

    Attributes:
        x: The features.
        reward: The mean of the row's rewards.
        count: The row's pulls. It is 0 if the row is empty, as all are before the first reward.
        row: The row's number, which stays the same. Fold it into a key to give each row one draw of noise.
        scale: A sum over the minibatch, times this, has the sum over the history as its mean.
    """

    x: Float[Array, "size dim"]
    reward: Float[Array, " size"]
    count: Float[Array, " size"]  # type: ignore[assignment]
    row: Int[Array, " size"]
    scale: Array


class History(eqx.Module):
    """The pulls and rewards so far. `problem.history()` gives an empty one.

    It is a set of rows (x, count, reward_sum). Pulls of one arm may or may not share a row, so whatever a policy
    computes from it must be additive in `count` and `reward_sum`. A subclass needs only `add` and `rows`.
    """

    # Equinox would build a module at each call of a method, which costs engine="python" a fifth of its time.
    __getattribute__ = object.__getattribute__

    @abc.abstractmethod
    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> History:
        """The history with `feedback` counted `weight` times. A weight of 0 skips it, far faster than a branch.

        Args:
            feedback: What `update` was given.
            weight: How many times the feedback counts.

        Returns:
            The new history. The old one is not changed.
        """

    @abc.abstractmethod
    def rows(self, problem: Problem) -> Rows:
        """The data as arrays. On fixed, finite arms, row i is arm i."""

    @property
    def capacity(self) -> int | None:
        """The feedbacks that it has room for, if it keeps a row for each; None if its size does not depend on them."""
        return None

    @property
    def mark(self) -> Any:
        """A few arrays that change whenever a feedback is added; None if it has none to offer."""
        return None

    def minibatch(self, problem: Problem, key: PRNGKeyArray, size: int) -> Minibatch:
        """Rows that are drawn uniformly, with replacement, at a cost that does not grow with the rounds.

        Args:
            problem: What the policy is told.
            key: A JAX random key.
            size: The number of draws.

        Returns:
            A `Minibatch`. On fixed arms, a row has all the pulls of one arm.
        """
        rows = self.rows(problem)
        if rows.count.ndim != 1:
            raise Refusal(f"a minibatch is of single rewards, and a row of {problem.action.name} is a choice")
        in_use = (rows.count != 0).sum() if rows.size is None else rows.size
        draws = keys.drawn(jax.random.bits, key, (size,), jnp.uint32)
        row = (draws % jnp.maximum(in_use, 1).astype(jnp.uint32)).astype(int)
        if rows.size is None:  # count only the arms that have been pulled
            row = (jnp.cumsum(rows.count != 0) > row[:, None]).argmax(axis=1)
        count = rows.count[row]
        return Minibatch(rows.x[:, row].T, rows.total[row] / jnp.where(count == 0, 1, count), count, row, in_use / size)

    def _family(self, problem: Problem) -> Family:
        """The law of a row."""
        return problem.family

    def _row_loss(self, problem: Problem, theta: Array, x: Array, count: Array, total: Array) -> Array:
        z = _natural(problem.family, theta, x, count)
        return count * problem.family.log_partition(z) - total * z

    def _row_gradient(self, problem: Problem, theta: Array, x: Array, count: Array, total: Array) -> Array:
        return problem.family.residual(_natural(problem.family, theta, x, count), count, total) * x

    def _summary(self) -> Summary | None:
        """What spares the solvers a pass over the rows, if it keeps that."""
        return None

    def discounted(self, factor: ArrayLike) -> History:
        """The history with every row's count and reward sum multiplied by `factor`, for `Forgetting`."""
        raise Refusal(f"its {type(self).__name__} does not define discounted")

    def windowed(self, size: int) -> History:
        """In place of this empty history, one that holds only the last `size` feedbacks, for `Forgetting`."""
        raise Refusal(f"its {type(self).__name__} does not define windowed")

    def sum(self, problem: Problem, fn: Callable[..., T], key: PRNGKeyArray | None = None) -> T:
        """The sum over the rows of `fn(x, count, reward_sum)`.

        Args:
            problem: What the policy is told.
            fn: A function of one row's features `x`, of shape (dim,), its number of pulls, and the sum of their
                rewards. It must be additive in the last two, and so give 0 for an empty row.
            key: If it is given, `fn` gets a fourth argument: a key of the row's own, for independent draws.

        Returns:
            A pytree with the structure and shapes of what `fn` returns.
        """
        rows = self.rows(problem)
        # An empty row's term is dropped, but its gradient would still be NaN if it overflowed. So a pulled arm
        # takes its place.
        pulled = jnp.argmax(rows.count != 0) if rows.size is None else 0
        stand_in = (rows.x[..., pulled].T, rows.count[..., pulled], rows.total[..., pulled])
        stream = None if key is None else keys.pair(key)[0]

        def term(number: Array, *row: Array) -> T:
            empty = (row[1] == 0).all()
            arguments = [jnp.where(empty, other, own) for other, own in zip(stand_in, row, strict=True)]
            if stream is not None:
                arguments.append(keys.for_round(stream, number))
            return jax.tree.map(lambda value: jnp.where(empty, 0, value), fn(*arguments))

        def part(some: Rows, first: ArrayLike) -> T:
            numbers = jnp.arange(some.count.shape[-1]) + first
            terms = jax.vmap(term)(numbers, some.x.T, some.count.T, some.total.T)
            return jax.tree.map(lambda values: values.sum(axis=0), terms)

        if rows.size is None:
            return part(rows, 0)
        return sum_chunks(part, rows, block_max(rows.size))

    @stays_compiled
    def loss(self, problem: Problem, theta: Float[Array, " dim"], *, ridge: ArrayLike = 0.0) -> Array:
        """What `fit` minimises: Σ (count·psi(x·theta) - reward_sum·x·theta) / g + ridge·‖theta‖²/2.

        Args:
            problem: What the policy is told.
            theta: A parameter, of shape (dim,).
            ridge: The weight of the penalty, ridge·‖theta‖²/2.

        Returns:
            One number.
        """
        theta = jnp.asarray(theta, float)
        total = self.sum(problem, functools.partial(self._row_loss, problem, theta))
        return total / problem.family.dispersion + ridge * (theta**2).sum() / 2

    @stays_compiled
    def gradient(self, problem: Problem, theta: Float[Array, " dim"], *, ridge: ArrayLike = 0.0) -> Array:
        """The gradient of `loss`.

        Args:
            problem: What the policy is told.
            theta: A parameter, of shape (dim,).
            ridge: The weight of the penalty, ridge·‖theta‖²/2.

        Returns:
            An array of shape (dim,).
        """
        theta = jnp.asarray(theta, float)
        total = self.sum(problem, functools.partial(self._row_gradient, problem, theta))
        return total / problem.family.dispersion + ridge * theta

    @stays_compiled
    def hessian(self, problem: Problem, theta: Array, *, ridge: ArrayLike = 0.0) -> Float[Array, "dim dim"]:
        """The Hessian of `loss`: ridge·I + Σ count·psi''(x·theta)·x xᵀ / g. `sum` gives the same, more slowly.

        Args:
            problem: What the policy is told.
            theta: A parameter, of shape (dim,).
            ridge: The weight of the penalty, ridge·‖theta‖²/2.

        Returns:
            An array of shape (dim, dim).
        """
        return hessian(self._family(problem), self.rows(problem), self._summary(), theta, jnp.asarray(ridge, float))

    @stays_compiled
    def fit(
        self,
        problem: Problem,
        start: Estimate | Array | None = None,
        *,
        ridge: ArrayLike = 0.0,
        norm_bound: ArrayLike | None = None,
        shift: Array | None = None,
    ) -> Estimate:
        """Minimises `loss` - shift·theta from `start`, over ‖theta‖ <= norm_bound if that is given.

        Keep the result in the policy's state: that is where the loop counts refits and failures.

        Args:
            problem: What the policy is told.
            start: Where the solver starts, which is best the last round's `Estimate`; by default 0.
            ridge: The weight of the penalty, ridge·‖theta‖²/2.
            norm_bound: The radius of the ball to search; by default there is no bound.
            shift: A linear perturbation of shape (dim,), such as that of `noise`.

        Returns:
            An `Estimate`, whose `theta` has shape (dim,).
        """
        theta = start.theta if isinstance(start, Estimate) else start
        family, rows, summary = self._family(problem), self.rows(problem), self._summary()
        return solve(family, rows, theta, ridge=ridge, norm_bound=norm_bound, shift=shift, summary=summary)

    def sublevel_set(
        self, problem: Problem, center: Estimate | Array, threshold: ArrayLike, *, ridge: ArrayLike | None = None
    ) -> SublevelSet:
        """The likelihood-ratio set {‖theta‖ <= norm_bound : loss(theta) - loss(center) <= threshold}.

        The loss is that of `problem.for_sets()`, which makes the set valid for the family.

        Args:
            problem: The problem, which gives the norm bound.
            center: The minimiser of that loss within the norm bound, as `fit(problem.for_sets(),
                norm_bound=problem.norm_bound, ridge=ridge)` gives it.
            threshold: beta², in units of loss.
            ridge: If given, the loss includes ridge·‖theta‖²/2.

        Returns:
            A set with `contains(theta)`, `radius`, `upper(rows)` and `best(arms, key)`, as an `Ellipsoid` has.
        """
        theta = center.theta if isinstance(center, Estimate) else center
        region = Region(
            family=self._family(problem).dominating_family,
            rows=self.rows(problem),
            center=jnp.asarray(theta, float),
            threshold=jnp.asarray(threshold, float),
            norm_bound=jnp.asarray(problem.norm_bound, float),
            ridge=None if ridge is None else jnp.asarray(ridge, float),
            summary=self._summary(),
        )
        return SublevelSet(region)

    def noise(self, problem: Problem, variance_fn: Variance, key: PRNGKeyArray) -> Float[Array, " dim"]:
        """The `shift` that amounts to adding independent N(0, variance_fn(x)) noise z to every past reward.

        That is Σ z·x / g. The pulls in one row share one draw with their summed variance, which is exact. If the
        variance is the same for all arms, give the number: on changing arms that spares a pass over the rows.

        Args:
            problem: What the policy is told.
            variance_fn: The variance as one number, or as a function of an arm's features, of shape (dim,).
            key: A JAX random key.

        Returns:
            A vector of shape (dim,), for the `shift` of `fit`.
        """
        rows = self.rows(problem)
        if not callable(variance_fn) and (summary := self._summary()) is not None:
            unit = unit_buffer_noise(rows, summary, jax.random.key_data(key)[-2:])
            return jnp.sqrt(variance_fn) * unit / problem.family.dispersion
        variance_of = variance_fn if callable(variance_fn) else lambda x: variance_fn

        def part(some: Rows, first: ArrayLike) -> Array:
            variance = jnp.where(some.count == 0, 0, some.count * jax.vmap(variance_of)(some.x.T))
            return row_noise(some.x, variance, jax.random.key_data(key)[-2:], first)

        total = part(rows, 0) if rows.size is None else fold_chunks(part, rows, block_max(rows.size))
        return total / problem.family.dispersion

    @stays_compiled
    def fitted_noise(self, problem: Problem, theta: Array, key: PRNGKeyArray) -> Float[Array, " dim"]:
        """`noise`, with the variance that a reward has under theta.

        Args:
            problem: What the policy is told.
            theta: A parameter, of shape (dim,).
            key: A JAX random key.

        Returns:
            A vector of shape (dim,), for the `shift` of `fit`.
        """
        rows = self.rows(problem)
        family = problem.family
        key_data = jax.random.key_data(key)[-2:]
        if rows.size is not None:
            return fitted_buffer_noise(family, rows, self._summary(), jnp.asarray(theta, float), key_data)
        return fitted_table_noise(family, rows, theta, key_data) / family.dispersion


def _check_single(feedback: Feedback) -> None:
    """A `Refusal`, so that a metric with a history of its own is NaN for such outcomes."""
    if not jax.tree_util.all_leaves([feedback.reward]) or jnp.ndim(feedback.reward) != 0:
        raise Refusal(
            "this history takes one number as the reward of a single arm. From an outcome of your own, add "
            "dataclasses.replace(feedback, reward=...). For sets of items, extend their kind of action"
        )


def _natural(family: Family, theta: Array, x: Array, count: Array) -> Array:
    """x·theta, or a point inside the family's domain if the history is empty."""
    return jnp.where(count == 0, family.plain_point, (x * theta).sum())


class Counts(History):
    """Pulls and reward sums per arm. The features stay in the problem, where seeds can share them."""

    sums: Float[Array, "arms 4"]
    """Each arm's count and reward sum, then the excess of each as a `RunningSum`."""

    @staticmethod
    def empty(n_arms: int) -> Counts:
        return Counts(jnp.zeros((n_arms, 4)))

    @stays_compiled
    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> Counts:
        _check_single(feedback)
        # A write past the end is dropped.
        index = jnp.where(weight == 0, len(self.sums), feedback.arm.index)
        old = self.sums[index]
        new = RunningSum(old[:2], old[2:]).add(jnp.stack([feedback.count, feedback.reward]) * weight)
        return Counts(self.sums.at[index].set(jnp.concatenate(new), mode="drop"))

    def rows(self, problem: Problem) -> Rows:
        assert problem.arms is not None
        return Rows(problem.arms.rows.T, self.sums[:, 0], self.sums[:, 1])

    @property
    def mark(self) -> Array:
        return self.sums

    def discounted(self, factor: ArrayLike) -> Counts:
        return Counts(self.sums * factor)

    def windowed(self, size: int) -> History:
        return CountWindow.empty(self, len(self.sums), size)


class RowWindow(History):
    """A row for each of the last `size` feedbacks. It has no summary, since rows leave it."""

    x: Float[Array, "dim room"]
    count: Float[Array, " room"]
    total: Float[Array, " room"]
    added: Int[Array, ""]
    size: int = eqx.field(static=True)

    @staticmethod
    def empty(dim: int, size: int) -> RowWindow:
        room = math.ceil(size / CHUNK) * CHUNK
        return RowWindow(jnp.zeros((dim, room)), jnp.zeros(room), jnp.zeros(room), jnp.zeros((), jnp.int32), size)

    @stays_compiled
    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> RowWindow:
        kept = jnp.asarray(weight) != 0
        place = jnp.where(kept, self.added % self.size, len(self.count))  # a write past the end is dropped
        return RowWindow(
            self.x.at[:, place].set(feedback.arm.features, mode="drop"),
            self.count.at[place].set(weight * feedback.count, mode="drop"),
            self.total.at[place].set(weight * feedback.reward, mode="drop"),
            self.added + kept,
            self.size,
        )

    def rows(self, problem: Problem) -> Rows:
        return Rows(self.x, self.count, self.total, jnp.minimum(self.added, self.size))


class CountWindow(History):
    """The pulls and reward sums of each fixed arm. The oldest feedback is taken out as a new one enters."""

    counts: History
    held: Int[Array, " arms"]
    """How many of the feedbacks are each arm's. At 0 its sums are only rounding."""
    index: Int[Array, " size"]
    amounts: Float[Array, "size 2"]
    """The count and the reward of each feedback, times its weight."""
    added: Int[Array, ""]

    @staticmethod
    def empty(counts: History, n_arms: int, size: int) -> CountWindow:
        nothing = jnp.zeros((), jnp.int32)
        return CountWindow(
            counts, jnp.zeros(n_arms, jnp.int32), jnp.zeros(size, jnp.int32), jnp.zeros((size, 2)), nothing
        )

    @stays_compiled
    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> CountWindow:
        kept = jnp.asarray(weight) != 0
        size = len(self.index)
        place = self.added % size
        leaves = kept & (self.added >= size)
        count, reward = self.amounts[place]
        arm = dataclasses.replace(feedback.arm, index=self.index[place])
        oldest = dataclasses.replace(feedback, arm=arm, count=count, reward=reward)

        place = jnp.where(kept, place, size)  # a write past the end is dropped
        return CountWindow(
            counts=self.counts.add(oldest, jnp.where(leaves, -1.0, 0.0)).add(feedback, weight),
            held=self.held.at[arm.index].add(-leaves.astype(jnp.int32)).at[feedback.arm.index].add(kept),
            index=self.index.at[place].set(jnp.asarray(feedback.arm.index, jnp.int32), mode="drop"),
            amounts=self.amounts.at[place].set(weight * jnp.stack([feedback.count, feedback.reward]), mode="drop"),
            added=self.added + kept,
        )

    def rows(self, problem: Problem) -> Rows:
        rows = self.counts.rows(problem)
        is_held = self.held > 0
        return rows._replace(count=jnp.where(is_held, rows.count, 0), total=jnp.where(is_held, rows.total, 0))


_LEAST_ROOM = 1024
_DOUBLES_UP_TO = 16_384


def shared_room(rows: int) -> int:
    """Room for this many rows, rounded up so that nearby horizons give one shape and so share their compiled code."""
    power_of_two = max(_LEAST_ROOM, 2 ** math.ceil(math.log2(max(rows, 1))))
    if power_of_two <= _DOUBLES_UP_TO:
        return power_of_two
    step = power_of_two // 16  # which wastes at most an eighth
    return math.ceil(rows / step) * step


def room_for(problem: Problem, feedbacks: int | None, rows_each: int = 1, entries_each: int = 1) -> int:
    """The rows that a buffer needs for this many feedbacks, or for all of a run's.

    A feedback may take several rows, and a row may have several entries, which leave less room to spare.
    """
    if feedbacks is not None:
        return max(1, feedbacks) * rows_each
    if problem.capacity < problem.horizon and not problem.jumps:
        raise InputError(f"a history with capacity {problem.capacity:,} cannot hold {problem.horizon:,} rounds")
    return shared_room(max(problem.capacity * rows_each, problem.least_room // entries_each))


def plain_history(problem: Problem, feedbacks: int | None) -> History:
    """An empty one, in which each feedback is a row."""
    if feedbacks is None and problem.arms is not None and problem.arms.finite:
        return Counts.empty(len(problem.arms.rows))
    return RowBuffer.empty(problem.dim, room_for(problem, feedbacks), problem.family if feedbacks is None else None)


class RowBuffer(History):
    """One row for each feedback, with the rows on the last axis so that a pass over them vectorises.

    The rows are private, since changing them other than by `add` would leave the summary behind.
    """

    _x: Float[Array, "dim capacity"]
    _count: Float[Array, " capacity"]
    _total: Float[Array, " capacity"]
    size: Int[Array, ""]
    summary: Summary | None = None
    _is_paused: Array | None = None
    """Only while the loop has paused it for some seeds: whether it ignores every change."""
    paused_as: int | None = eqx.field(static=True, default=None)
    """The name that it was then given, by which the loop knows it again."""

    def paused(self, flag: Array, name: int) -> "RowBuffer":
        return dataclasses.replace(self, _is_paused=jnp.broadcast_to(flag, self.size.shape), paused_as=name)

    def resumed(self) -> "RowBuffer":
        return dataclasses.replace(self, _is_paused=None, paused_as=None)

    @property
    def mark(self) -> Array:
        return self.size

    @staticmethod
    def empty(dim: int, capacity: int, family: Family | None = None, entries: tuple[int, ...] = ()) -> "RowBuffer":
        """Given a family, it keeps a summary of that loss if it can. A row's count has the shape `entries`."""
        room = math.ceil(capacity / CHUNK) * CHUNK
        summary = None
        if family is not None and family.can_be_summarised:
            summary = Summary.empty(family, dim)
            if dim >= LBFGS_FROM and not summary.stays_accurate:  # it would hardly ever be used
                summary = None
        shape = (*entries, room)
        return RowBuffer(
            jnp.zeros((dim, *shape)), jnp.zeros(shape), jnp.zeros(shape), jnp.zeros((), jnp.int32), summary
        )

    @property
    def capacity(self) -> int:
        return self._count.shape[-1]

    @stays_compiled
    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> "RowBuffer":
        _check_single(feedback)
        kept = jnp.asarray(weight) != 0
        return self.with_row(feedback.arm.features, weight * feedback.count, weight * feedback.reward, kept)

    def with_row(self, x: Array, count: ArrayLike, total: ArrayLike, kept: Array) -> "RowBuffer":
        if self._is_paused is not None:
            kept &= ~self._is_paused
        full = self.size >= self.capacity
        # A write past the end is dropped.
        place = jnp.where(kept, jnp.minimum(self.size, self.capacity - 1), self.capacity)
        x = jnp.asarray(x, self._x.dtype)
        count = jnp.asarray(count, self._x.dtype)
        # A policy that adds more rows than there is room for makes its fits fail, rather than lose data unseen.
        total = jnp.where(full, jnp.nan, total).astype(self._x.dtype)
        size = self.size + (kept & ~full)
        rows = Rows(
            self._x.at[..., place].set(x, mode="drop"),
            self._count.at[..., place].set(count, mode="drop"),
            self._total.at[..., place].set(total, mode="drop"),
            size,
        )
        summary = self.summary
        if summary is not None:
            row = (jnp.where(kept, x, 0), jnp.where(kept, count, 0), jnp.where(kept, total, 0))
            summary = updated(summary, rows, row)
        return self._changed(rows, summary)

    def _changed(self, rows: Rows, summary: Summary | None) -> "RowBuffer":
        assert rows.size is not None
        if self._is_paused is not None:  # even a row of zeros may move the last bits of a sum
            summary = where(self._is_paused, self.summary, summary)
        return RowBuffer(rows.x, rows.count, rows.total, rows.size, summary, self._is_paused, self.paused_as)

    def refilled(self, rows: Rows) -> "RowBuffer":
        """A buffer like this one that holds just these rows, as if they had been added in turn."""
        family = None if self.summary is None else self.summary.family

        def add_row(number: Array, so_far: RowBuffer) -> RowBuffer:
            return so_far.with_row(rows.x[:, number], rows.count[number], rows.total[number], jnp.ones((), bool))

        return lax.fori_loop(0, rows.size, add_row, RowBuffer.empty(len(self._x), self.capacity, family))

    def rows(self, problem: Problem) -> Rows:
        return Rows(self._x, self._count, self._total, self.size)

    def discounted(self, factor: ArrayLike) -> "RowBuffer":
        if self._is_paused is not None:
            factor = jnp.where(self._is_paused, 1, factor)

        def scale_chunk(number: Array, array: Array) -> Array:
            chunk = lax.dynamic_slice_in_dim(array, number * CHUNK, CHUNK, -1)
            return lax.dynamic_update_slice_in_dim(array, (chunk * factor).astype(array.dtype), number * CHUNK, -1)

        in_use = (block_max(self.size) + CHUNK - 1) // CHUNK
        count, total = (lax.fori_loop(0, in_use, scale_chunk, array) for array in (self._count, self._total))
        summary = None if self.summary is None else self.summary.scaled(factor)
        return self._changed(Rows(self._x, count, total, self.size), summary)

    def windowed(self, size: int) -> History:
        return RowWindow.empty(len(self._x), size)

    def _summary(self) -> Summary | None:
        return self.summary
