"""The loss near a summary's anchor by Taylor's formula, with a bound on each error, for a block of seeds.

Let k be the summary's order, X the longest arm, u = X·‖move‖ and r = M·u. Along the move no row's score changes by
more than u, so no row's curvature changes by more than a factor exp(r), and the first derivative that is left out is
at most C times that curvature. With H the Hessian at the anchor and b = C·u^(k-1) / (1 - r/k), Taylor's remainder is
then at most b·H/(k-1)! for the Hessian, b·‖move‖_H/k! for the gradient in the norm of H⁻¹, and b·‖move‖²_H/(k+1)!
for the loss.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike

from glbjax._backend.derivatives import is_differentiated
from glbjax.families.base import Family
from glbjax.solvers.kernels import tensors
from glbjax.solvers.kernels.layout import Matrices, Scalars, Vectors, dot, norm
from glbjax.solvers.kernels.linalg import diagonal, seeds_last
from glbjax.solvers.summary import Summary

_ROUNDING = 4
"""The rounding in a summary's sums and in their products with a move, in units of the machine's epsilon."""


class Errors(NamedTuple):
    """Bounds on how wrong a prediction is. They are infinite or NaN where nothing is known."""

    value: Scalars
    gradient: Scalars
    """In standard errors, which is to say in the norm of the inverse of the true Hessian with its ridge."""
    hessian: Scalars
    """As a share of the true Hessian with its ridge, in any direction."""


class Prediction(NamedTuple):
    """The loss at a point, less that at the anchor, and its derivatives. None of them includes the ridge."""

    value: Scalars
    gradient: Vectors
    hessian: Matrices
    errors: Errors


def suits(summary: Summary | None, family: Family) -> bool:
    """Whether there is a summary, and it was made for this kind of family."""
    return summary is not None and jax.tree.structure(summary.family) == jax.tree.structure(family)  # type: ignore[operator]


def _same_fields(made_for: Family, family: Family) -> ArrayLike:
    """For each seed, whether two families of one kind are equal."""
    same: ArrayLike = True
    for one, other in zip(jax.tree.leaves(made_for), jax.tree.leaves(family), strict=True):
        same &= (one == other).all(axis=tuple(range(1, one.ndim)))
    return same


class Taylor:
    """The summaries of a block, for the loss of `family`. The ridge counts only in how the errors are measured."""

    def __init__(self, summary: Summary, family: Family, ridge: ArrayLike, seeds: int) -> None:
        self.summary = summary
        self.family = family
        self.dispersion = family.dispersion
        arrays = (summary.anchor, summary.gradient.value, summary.hessian.value, summary.longest, jnp.zeros(seeds))
        self.anchor, gradient, hessian, self.longest, _ = seeds_last(*arrays)
        self.gradient = gradient / self.dispersion
        self.hessian = hessian / self.dispersion
        self.floor = summary.floor / self.dispersion + ridge
        eps = _ROUNDING * jnp.finfo(gradient.dtype).eps
        self.gradient_rounding = eps * norm(self.gradient)
        self.hessian_rounding = eps * diagonal(self.hessian).sum(axis=0)
        self.sound = summary.sound & _same_fields(summary.family, family) & (self.floor > 0)

    def at(self, theta: Vectors) -> Prediction:
        move = theta - self.anchor
        # Each term is the Hessian's derivative along the move, from the zeroth on.
        terms = [self.hessian]
        if self.summary.third is not None:
            terms.append(tensors.along_once(self.summary.third, move.T) / self.dispersion)
        if self.summary.fourth is not None:
            terms.append(tensors.along_twice(self.summary.fourth, move.T) / self.dispersion)
        pulls = [(term * move).sum(axis=1) for term in terms]

        hessian = sum(term / math.factorial(n) for n, term in enumerate(terms))
        gradient = self.gradient + sum(pull / math.factorial(n + 1) for n, pull in enumerate(pulls))
        mean_slope = self.gradient + sum(pull / math.factorial(n + 2) for n, pull in enumerate(pulls))
        # The bounds say nothing of a derivative that is taken through the prediction.
        length = jnp.where(is_differentiated(theta), jnp.nan, norm(move))
        errors = self._errors(length, jnp.abs(dot(move, pulls[0])))
        return Prediction(dot(mean_slope, move), gradient, jnp.asarray(hessian), errors)

    def _errors(self, length: Scalars, bend: Scalars) -> Errors:
        """The errors after a move of this length, where `bend` is ‖move‖²_H."""
        assert self.family.higher_concordance is not None
        order = self.summary.order
        farthest = self.longest * length
        reach = self.family.self_concordance * farthest
        remainder = self.family.higher_concordance * farthest ** (order - 1) / (1 - reach / order)
        remainder = jnp.where(self.sound & (reach < order), remainder, jnp.nan)
        slope_rounding = self.gradient_rounding + self.hessian_rounding * length

        value = remainder * bend / math.factorial(order + 1) + slope_rounding * length
        gradient = remainder * jnp.sqrt(bend) / math.factorial(order) + slope_rounding / jnp.sqrt(self.floor)
        hessian = remainder / math.factorial(order - 1) + self.hessian_rounding / self.floor
        # The true Hessian is at least exp(-reach) times the anchor's.
        return Errors(value, gradient * jnp.exp(reach / 2), hessian * jnp.exp(reach))
