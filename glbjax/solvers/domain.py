"""A start inside the domain, for the families that need x·theta < 0 on every row."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from glbjax._backend.batching import until_all_done
from glbjax.solvers.kernels.linalg import Matrices, Scalars, Vectors, add_diagonal, cholesky, diagonal
from glbjax.solvers.likelihood import Likelihood, Part, damped_length

_ITERATION_LIMIT = 200
_MARGIN = 0.5
"""The search ends once x·theta is this far below 0 on every row."""


class _Search(NamedTuple):
    """The state of the search for a start."""

    theta: Vectors
    tries_left: Array
    """0 for the seeds that are inside by the margin."""


def _excess(likelihood: Likelihood, theta: Vectors, level: float = 0.0) -> Scalars:
    """How far x·theta rises above `level` on any pulled arm, or 0."""

    def highest(part: Part) -> Array:
        return part.max(jnp.where(part.count == 0, 0, jnp.maximum(part.scores(theta) - level, 0)))

    return likelihood.data.fold(highest, largest=True)


def outside(likelihood: Likelihood, theta: Vectors) -> Array:
    """Whether x·theta >= 0, or as good as 0, for some pulled arm. It has shape (seeds,)."""
    nearly_zero = float(jnp.finfo(theta.dtype).tiny) ** 0.25
    return _excess(likelihood, theta, -nearly_zero) > 0


def enter(likelihood: Likelihood, start: Vectors) -> Vectors:
    """`start` if it is inside the domain. Otherwise damped Newton steps on Σ exp(x·theta), from 0, until they are.

    That sum tends to 0 exactly if the domain is not empty.
    """

    def derivatives(part: Part, theta: Vectors) -> tuple[Vectors, Matrices]:
        weights = part.ready(jnp.where(part.count == 0, 0, jnp.exp(part.scores(theta))))
        return part.combination(weights), part.gram(weights)

    def descend(search: _Search) -> _Search:
        gradient, hessian = likelihood.data.fold(lambda part: derivatives(part, search.theta))
        info = jnp.finfo(search.theta.dtype)
        damping = info.eps**0.6 * diagonal(hessian) + info.tiny**0.5
        factor = cholesky(add_diagonal(hessian, damping))
        step = factor.backward(factor.forward(-gradient))
        rise = _excess(likelihood, step)
        theta = search.theta + step * damped_length(rise)
        return _Search(theta, jnp.where(_excess(likelihood, theta, -_MARGIN) > 0, search.tries_left - 1, 0))

    lost = outside(likelihood, start)
    first = _Search(jnp.where(lost, 0, start), lost * jnp.int32(_ITERATION_LIMIT))
    return until_all_done(lambda search: search.tries_left > 0, descend, first).theta
