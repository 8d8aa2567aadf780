"""The loss of a block of seeds: from a seed's summary where that is accurate enough, and else from its rows."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from glbjax._backend.jaxprs import every_row
from glbjax.families.base import Family
from glbjax.solvers import taylor
from glbjax.solvers.kernels.layout import Matrices, Scalars, Vectors, dot, norm
from glbjax.solvers.kernels.linalg import add_diagonal
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.likelihood import Likelihood
from glbjax.solvers.summary import Summary
from glbjax.solvers.taylor import Errors

STEERS = 0.25
"""A Hessian with up to this relative error will do to steer by: a damped Newton step still lowers the loss."""
_GUIDES = 1.0
"""The same for the optimistic search. Its bounds allow for any error, but a larger one would make them useless."""
_GRADIENT_PASS_FROM = 9
"""With fewer features a Hessian adds little to a pass, so a pass for the gradient alone is not worth compiling."""


class Loss:
    """In each method `wanted` marks the seeds whose results are used. The errors are None if there is no summary.

    Attributes:
        likelihood: The loss from the rows.
        taylor: The loss from the summaries, or None.
    """

    def __init__(self, family: Family, rows: Rows, summary: Summary | None, ridge: ArrayLike, seeds: int) -> None:
        self.family = family
        self.taylor = None
        if summary is not None and taylor.suits(summary, family):
            self.taylor = taylor.Taylor(summary, family, ridge, seeds)
        is_spared = self.taylor is not None and self.taylor.summary.stays_accurate
        if rows.size is not None and not is_spared:
            rows = rows._replace(size=every_row(rows.size))
        self.likelihood = Likelihood(family, rows, seeds)

    def derivatives(self, theta: Vectors, wanted: Array, allowed: ArrayLike) -> tuple[Vectors, Matrices, Errors | None]:
        """The gradient, to within `allowed` standard errors, and a Hessian to steer by."""
        if self.taylor is None:
            return *self.likelihood.only(wanted).derivatives(theta), None
        _, gradient, hessian, errors = self.taylor.at(theta)
        has_hessian = errors.hessian <= STEERS
        has_gradient = has_hessian & (errors.gradient <= allowed)
        if len(theta) < _GRADIENT_PASS_FROM:
            has_hessian = has_gradient
            read_gradient, read_hessian = self.likelihood.only(wanted & ~has_hessian).derivatives(theta)
        else:
            read_gradient, read_hessian = self.likelihood.only(wanted & ~has_hessian).derivatives(theta)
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

    def reach(self, theta: Vectors, step: Vectors, wanted: Array, enough: ArrayLike) -> Scalars:
        """`Likelihood.reach`, or a bound on it that is at most `enough`."""
        if self.taylor is None:
            return self.likelihood.only(wanted).reach(theta, step)
        bound = self.family.self_concordance * self.taylor.longest * norm(step)
        short = bound <= enough
        return jnp.where(short, bound, self.likelihood.only(wanted & ~short).reach(theta, step))

    def felt_reach(self, theta: Vectors, step: Vectors, wanted: Array, enough: ArrayLike) -> Scalars:
        """`Likelihood.felt_reach`, or a bound on it that is at most `enough`."""
        if self.taylor is None:
            return self.likelihood.only(wanted).felt_reach(theta, step)
        bound = self.family.self_concordance * self.taylor.longest * norm(step)
        short = bound <= enough
        return jnp.where(short, bound, self.likelihood.only(wanted & ~short).felt_reach(theta, step))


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
