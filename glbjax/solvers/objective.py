"""The loss that the solvers see: from a seed's summary or its rows, and with the ridge and the shift of a fit."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from glbjax._backend.batching import repeat_while, seed_count
from glbjax.families.base import Family
from glbjax.families.multinomial import Multinomial
from glbjax.solvers import domain
from glbjax.solvers.choices import ChoiceLikelihood
from glbjax.solvers.kernels.linalg import Matrices, Scalars, Vectors, add_diagonal, dot, norm
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.likelihood import Likelihood
from glbjax.solvers.summary import Errors, Summary, Taylor, suits

STEERS = 0.25
"""A Hessian with up to this relative error will do to steer by: a damped Newton step still lowers the loss."""
_GUIDES = 1.0
"""The same for the optimistic search. Its bounds allow for any error, but a larger one would make them useless."""


class Loss:
    """In each method `wanted` marks the seeds whose results are used. The errors are None if there is no summary.

    Attributes:
        likelihood: The loss from the rows.
        taylor: The loss from the summaries, or None.
    """

    def __init__(self, family: Family, rows: Rows, summary: Summary | None, ridge: ArrayLike, seeds: int) -> None:
        self.family = family
        self.taylor = None
        if summary is not None and suits(summary, family):
            self.taylor = Taylor(summary, family, ridge, seeds)
        kind = ChoiceLikelihood if isinstance(family, Multinomial) else Likelihood
        self.likelihood = kind(family, rows, seeds)

    def derivatives(self, theta: Vectors, wanted: Array, allowed: ArrayLike) -> tuple[Vectors, Matrices, Errors | None]:
        """The gradient, to within `allowed` standard errors, and a Hessian to steer by."""
        if self.taylor is None:
            return *self.likelihood.only(wanted).derivatives(theta), None
        _, gradient, hessian, errors = self.taylor.at(theta)
        has_hessian = errors.hessian <= STEERS
        has_gradient = has_hessian & (errors.gradient <= allowed)
        if len(theta) < self.likelihood.gradient_pass_from:
            has_hessian = has_gradient
        read_gradient, read_hessian = self.likelihood.only(wanted & ~has_hessian).derivatives(theta)
        if len(theta) >= self.likelihood.gradient_pass_from:
            gradient_alone = self.likelihood.only(wanted & has_hessian & ~has_gradient).gradient(theta)
            read_gradient = jnp.where(has_hessian, gradient_alone, read_gradient)
        errors = Errors(
            value=jnp.zeros_like(errors.value),
            gradient=jnp.where(has_gradient, errors.gradient, 0),
            hessian=jnp.where(has_hessian, errors.hessian, 0),
        )
        return jnp.where(has_gradient, gradient, read_gradient), jnp.where(has_hessian, hessian, read_hessian), errors

    def hessian(self, theta: Vectors, allowed: float) -> Matrices:
        """The Hessian, with a relative error of at most `allowed`."""
        if self.taylor is None:
            return self.likelihood.hessian(theta)
        predicted = self.taylor.at(theta)
        accurate = predicted.errors.hessian <= allowed
        return jnp.where(accurate, predicted.hessian, self.likelihood.only(~accurate).hessian(theta))

    def expansion(
        self, base: Vectors, move: Vectors, wanted: Array, allowed: Scalars
    ) -> tuple[Scalars, Vectors, Matrices, Errors | None]:
        """The loss at base + move less that at base, to within `allowed`, and the gradient and the Hessian there."""
        if self.taylor is None:
            return *self.likelihood.only(wanted).expansion(base, move), None
        start = self.taylor.at(base)
        end = self.taylor.at(base + move)
        errors = end.errors._replace(value=start.errors.value + end.errors.value)
        accurate = (errors.value < allowed) & (errors.hessian <= _GUIDES)
        predicted = (end.value - start.value, end.gradient, end.hessian, errors)
        read = self.likelihood.only(wanted & ~accurate).expansion(base, move)
        no_errors = jax.tree.map(jnp.zeros_like, errors)
        return jax.tree.map(lambda one, other: jnp.where(accurate, one, other), predicted, (*read, no_errors))

    def change(self, base: Vectors, move: Vectors) -> Scalars:
        """The loss at base + move less that at base, from the rows."""
        return self.likelihood.change(base, move)

    def rises_at_most(self, base: Vectors, move: Vectors, limit: Scalars) -> Array:
        """Whether `change` is at most `limit`. The rows are read only where the summary's error could decide it."""
        if self.taylor is None:
            return self.likelihood.change(base, move) <= limit
        start = self.taylor.at(base)
        end = self.taylor.at(base + move)
        predicted = end.value - start.value
        clear = jnp.abs(predicted - limit) > start.errors.value + end.errors.value
        return jnp.where(clear, predicted, self.likelihood.only(~clear).change(base, move)) <= limit

    def longest_row(self) -> Scalars:
        """The greatest norm of an arm that has been pulled."""
        return self.likelihood.longest_row() if self.taylor is None else self.taylor.longest

    def reach(self, theta: Vectors, step: Vectors, wanted: Array, enough: ArrayLike, felt: bool = False) -> Scalars:
        """`Likelihood.reach` or its `felt_reach`, or a bound on that which is at most `enough`."""
        kind = type(self.likelihood)
        read = kind.felt_reach if felt else kind.reach
        if self.taylor is None:
            return read(self.likelihood.only(wanted), theta, step)
        bound = self.family.self_concordance * self.taylor.longest * norm(step)
        short = bound <= enough
        return jnp.where(short, bound, read(self.likelihood.only(wanted & ~short), theta, step))


class Penalised(Loss):
    """The loss plus ridge·‖theta‖²/2, in the methods by which a sublevel set reads its value."""

    def __init__(self, family: Family, rows: Rows, summary: Summary | None, ridge: Scalars, seeds: int) -> None:
        super().__init__(family, rows, summary, ridge, seeds)
        self.ridge = ridge

    def derivatives(self, theta: Vectors, wanted: Array, allowed: ArrayLike) -> tuple[Vectors, Matrices, Errors | None]:
        gradient, hessian, errors = super().derivatives(theta, wanted, allowed)
        return gradient + self.ridge * theta, add_diagonal(hessian, self.ridge), errors

    def expansion(
        self, base: Vectors, move: Vectors, wanted: Array, allowed: Scalars
    ) -> tuple[Scalars, Vectors, Matrices, Errors | None]:
        change, gradient, hessian, errors = super().expansion(base, move, wanted, allowed)
        change += self.ridge * dot(base + move / 2, move)
        gradient += self.ridge * (base + move)
        return change, gradient, add_diagonal(hessian, self.ridge), errors

    def change(self, base: Vectors, move: Vectors) -> Scalars:
        return super().change(base, move) + self.ridge * dot(base + move / 2, move)

    def rises_at_most(self, base: Vectors, move: Vectors, limit: Scalars) -> Array:
        return super().rises_at_most(base, move, limit - self.ridge * dot(base + move / 2, move))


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

        def narrow(tries: Array, bracket: _Bracket) -> _Bracket:
            low, high, active = bracket
            probe = jnp.where(tries == 0, high, jnp.sqrt(low) * jnp.sqrt(high))
            falling = self.slope(theta + probe * step, step, active) <= 0
            low = jnp.where(active & falling, probe, low)
            high = jnp.where(falling, high, probe)
            return _Bracket(low, high, active & ((high - low) * reach > 1))

        short = reach <= 1
        damped = 2 / (2 + reach) if self.half_line else jnp.log1p(reach) / reach
        safe = jnp.where(short, 1, damped)
        first = _Bracket(low=safe, high=longest, active=search)
        return repeat_while(lambda bracket: bracket.active.any(), narrow, first, _SEARCH_LIMIT)[1].low
