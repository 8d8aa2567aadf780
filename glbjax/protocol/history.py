"""What a policy can ask of its past pulls and rewards."""

import abc
from collections.abc import Callable
from typing import Protocol, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from glbjax._backend import keys
from glbjax._backend.batching import block_max
from glbjax._backend.jaxprs import every_row
from glbjax.errors import Refusal
from glbjax.families.base import Family
from glbjax.protocol.arms import ArmSet
from glbjax.protocol.records import Feedback
from glbjax.protocol.sets import SublevelSet
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.kernels.chunks import fold_chunks
from glbjax.solvers.kernels.noise import fitted_table_noise, row_noise
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.kernels.sums import sum_chunks
from glbjax.solvers.optimistic import Region
from glbjax.solvers.perturbation import fitted_buffer_noise
from glbjax.solvers.solve import hessian, solve

T = TypeVar("T")
Variance = Callable[[Array], ArrayLike] | ArrayLike
"""A function of an arm's features, or one number for all arms."""


class AnyProblem(Protocol):
    """What a history reads of a `Problem`. That class makes histories, so it is not imported here."""

    @property
    def family(self) -> Family: ...

    @property
    def arms(self) -> ArmSet | None: ...

    @property
    def norm_bound(self) -> ArrayLike: ...


class History(eqx.Module):
    """The pulls and rewards so far. `problem.history()` gives an empty one.

    It is a set of rows (x, count, reward_sum). Pulls of one arm may or may not share a row, so whatever a policy
    computes from it must be additive in `count` and `reward_sum`. A subclass needs only `add` and `rows`.
    """

    @abc.abstractmethod
    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> "History":
        """The history with `feedback` counted `weight` times. A weight of 0 skips it, far faster than a branch.

        Args:
            feedback: What `update` was given.
            weight: How many times the feedback counts.

        Returns:
            The new history. The old one is not changed.
        """

    @abc.abstractmethod
    def rows(self, problem: AnyProblem) -> Rows:
        """The data as arrays. On fixed, finite arms, row i is arm i."""

    @property
    def capacity(self) -> int | None:
        """The feedbacks that it has room for, if it keeps a row for each; None if its size does not depend on them."""
        return None

    def discounted(self, factor: ArrayLike) -> "History":
        """The history with every row's count and reward sum multiplied by `factor`, for `Forgetting`."""
        raise Refusal(f"its {type(self).__name__} does not define discounted")

    def windowed(self, size: int) -> "History":
        """In place of this empty history, one that holds only the last `size` feedbacks, for `Forgetting`."""
        raise Refusal(f"its {type(self).__name__} does not define windowed")

    def sum(self, problem: AnyProblem, fn: Callable[..., T], key: PRNGKeyArray | None = None) -> T:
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
        stand_in = (rows.x[:, pulled], rows.count[pulled], rows.total[pulled])
        stream = None if key is None else keys.pair(key)[0]

        def term(number: Array, *row: Array) -> T:
            empty = row[1] == 0
            arguments = [jnp.where(empty, other, own) for other, own in zip(stand_in, row, strict=True)]
            if stream is not None:
                arguments.append(keys.for_round(stream, number))
            return jax.tree.map(lambda value: jnp.where(empty, 0, value), fn(*arguments))

        def part(some: Rows, first: ArrayLike) -> T:
            numbers = jnp.arange(len(some.count)) + first
            terms = jax.vmap(term)(numbers, some.x.T, some.count, some.total)
            return jax.tree.map(lambda values: values.sum(axis=0), terms)

        if rows.size is None:
            return part(rows, 0)
        return sum_chunks(part, rows, block_max(every_row(rows.size)))

    def loss(self, problem: AnyProblem, theta: Float[Array, " dim"], *, ridge: ArrayLike = 0.0) -> Array:
        """What `fit` minimises: Σ (count·psi(x·theta) - reward_sum·x·theta) / g + ridge·‖theta‖²/2.

        Args:
            problem: What the policy is told.
            theta: A parameter, of shape (dim,).
            ridge: The weight of the penalty, ridge·‖theta‖²/2.

        Returns:
            One number.
        """
        family = problem.family
        theta = jnp.asarray(theta, float)

        def term(x: Array, count: Array, total: Array) -> Array:
            z = _natural(family, theta, x, count)
            return count * family.log_partition(z) - total * z

        return self.sum(problem, term) / family.dispersion + ridge * (theta**2).sum() / 2

    def gradient(self, problem: AnyProblem, theta: Float[Array, " dim"], *, ridge: ArrayLike = 0.0) -> Array:
        """The gradient of `loss`.

        Args:
            problem: What the policy is told.
            theta: A parameter, of shape (dim,).
            ridge: The weight of the penalty, ridge·‖theta‖²/2.

        Returns:
            An array of shape (dim,).
        """
        family = problem.family
        theta = jnp.asarray(theta, float)

        def term(x: Array, count: Array, total: Array) -> Array:
            return family.residual(_natural(family, theta, x, count), count, total) * x

        return self.sum(problem, term) / family.dispersion + ridge * theta

    def hessian(self, problem: AnyProblem, theta: Array, *, ridge: ArrayLike = 0.0) -> Float[Array, "dim dim"]:
        """The Hessian of `loss`: ridge·I + Σ count·psi''(x·theta)·x xᵀ / g. `sum` gives the same, more slowly.

        Args:
            problem: What the policy is told.
            theta: A parameter, of shape (dim,).
            ridge: The weight of the penalty, ridge·‖theta‖²/2.

        Returns:
            An array of shape (dim, dim).
        """
        return hessian(problem.family, self.rows(problem), None, theta, jnp.asarray(ridge, float))

    def fit(
        self,
        problem: AnyProblem,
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
        return solve(problem.family, self.rows(problem), theta, ridge=ridge, norm_bound=norm_bound, shift=shift)

    def sublevel_set(
        self, problem: AnyProblem, center: Estimate | Array, threshold: ArrayLike, *, ridge: ArrayLike | None = None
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
            family=problem.family.dominating_family,
            rows=self.rows(problem),
            center=jnp.asarray(theta, float),
            threshold=jnp.asarray(threshold, float),
            norm_bound=jnp.asarray(problem.norm_bound, float),
            ridge=None if ridge is None else jnp.asarray(ridge, float),
        )
        return SublevelSet(region)

    def noise(self, problem: AnyProblem, variance_fn: Variance, key: PRNGKeyArray) -> Float[Array, " dim"]:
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
        variance_of = variance_fn if callable(variance_fn) else lambda x: variance_fn

        def part(some: Rows, first: ArrayLike) -> Array:
            variance = jnp.where(some.count == 0, 0, some.count * jax.vmap(variance_of)(some.x.T))
            return row_noise(some.x, variance, jax.random.key_data(key)[-2:], first)

        rows = self.rows(problem)
        total = part(rows, 0) if rows.size is None else fold_chunks(part, rows, block_max(every_row(rows.size)))
        return total / problem.family.dispersion

    def fitted_noise(self, problem: AnyProblem, theta: Array, key: PRNGKeyArray) -> Float[Array, " dim"]:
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
            return fitted_buffer_noise(family, rows, None, jnp.asarray(theta, float), key_data)
        return fitted_table_noise(family, rows, theta, key_data) / family.dispersion


def _natural(family: Family, theta: Array, x: Array, count: Array) -> Array:
    """x·theta, or a point inside the family's domain if the history is empty."""
    return jnp.where(count == 0, family.plain_point, (x * theta).sum())
