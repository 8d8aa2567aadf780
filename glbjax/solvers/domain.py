"""A start inside the domain, for the families that need x·theta < 0 on every row."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax.solvers.kernels.linalg import Matrices, Scalars, Vectors, add_diagonal, cholesky, diagonal
from glbjax.solvers.likelihood import Likelihood, Part

_ITERATION_LIMIT = 200
_MARGIN = 0.5


def _excess(likelihood: Likelihood, theta: Vectors, level: float = 0.0) -> Scalars:
    """How far x·theta rises above `level` on any pulled arm, or 0."""
    return likelihood.data.fold(
        lambda part: part.max(jnp.where(part.count == 0, 0, jnp.maximum(part.scores(theta) - level, 0))), largest=True
    )


def outside(likelihood: Likelihood, theta: Vectors) -> Array:
    """Whether x·theta >= 0 for some pulled arm."""
    return _excess(likelihood, theta, -(float(jnp.finfo(theta.dtype).tiny) ** 0.25)) > 0


def enter(likelihood: Likelihood, start: Vectors) -> Vectors:
    """`start` if it is inside the domain. Otherwise damped Newton steps on Σ exp(x·theta), from 0, until they are.

    That sum tends to 0 exactly if the domain is not empty.
    """

    def terms(part: Part, theta: Vectors) -> tuple[Vectors, Matrices]:
        weights = part.ready(jnp.where(part.count == 0, 0, jnp.exp(part.scores(theta))))
        return part.combination(weights), part.gram(weights)

    def descend(carry: tuple[Array, Vectors, Array]) -> tuple[Array, Vectors, Array]:
        tries, theta, searching = carry
        gradient, hessian = likelihood.data.fold(lambda part: terms(part, theta))
        info = jnp.finfo(theta.dtype)
        factor = cholesky(add_diagonal(hessian, info.eps**0.6 * diagonal(hessian) + info.tiny**0.5))
        step = factor.backward(factor.forward(-gradient))
        rise = _excess(likelihood, step)
        theta = jnp.where(searching, theta + step * jnp.where(rise <= 1, 1, jnp.log1p(rise) / rise), theta)
        return tries + 1, theta, searching & (_excess(likelihood, theta, -_MARGIN) > 0)

    lost = outside(likelihood, start)
    first = (jnp.zeros((), jnp.int32), jnp.where(lost, 0, start), lost)
    return lax.while_loop(lambda carry: carry[2].any() & (carry[0] < _ITERATION_LIMIT), descend, first)[1]
