"""The small matrices that policies keep, and their solves. Under `vmap` these are far faster than `jnp.linalg`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from glbjax._backend.arithmetic import RunningSum
from glbjax.errors import InputError
from glbjax.solvers import online
from glbjax.solvers.kernels import linalg

raised = linalg.raised
whitened = linalg.whitened
squared_widths = linalg.squared_widths
log_determinant = linalg.log_determinant
eigenvalues = linalg.eigenvalues
eigenbasis = linalg.eigenbasis
projected_step = online.projected_step
implicit_step = online.implicit_step


class Gram(NamedTuple):
    """The matrix Σ weight·x xᵀ, of shape (dim, dim). `Gram.empty` gives a first one.

    The sum is compensated: a plain one in float32 would put widths 50% off after 20,000 pulls.

    Attributes:
        total: The sum, with a correction for its rounding. Read it through `matrix`.
        pulls: How many terms it has.
    """

    total: RunningSum
    pulls: Array

    @staticmethod
    def empty(dim: int) -> "Gram":
        """The sum of no terms, for vectors of `dim` entries."""
        return Gram(RunningSum.zeros((dim, dim)), jnp.zeros((), jnp.int32))

    def add(self, x: Float[Array, " dim"], weight: ArrayLike = 1.0) -> "Gram":
        """The sum with the term weight·x xᵀ added.

        Args:
            x: An arm's features, of shape (dim,).
            weight: The weight of the new term.

        Returns:
            The new sum. The old one is not changed.
        """
        return self.plus(jnp.outer(x, x) * weight)

    def plus(self, term: Float[Array, "dim dim"]) -> "Gram":
        """The sum with any symmetric matrix added, as one term."""
        return Gram(self.total.add(term), self.pulls + 1)

    def scaled(self, factor: ArrayLike) -> "Gram":
        """The sum with every term multiplied by `factor`."""
        return Gram(self.total.scaled(factor), self.pulls)

    def matrix(self, ridge: ArrayLike = 0.0) -> Float[Array, "dim dim"]:
        """The sum plus ridge·I."""
        return self.total.value + ridge * jnp.eye(len(self.total.value))

    def volume(self, ridge: ArrayLike) -> Array:
        """ln det(matrix / ridge)."""
        return log_determinant(raised(self.matrix(ridge) / ridge))

    @property
    def t(self) -> Array:
        """The round that follows these pulls."""
        return self.pulls + 1.0


def _checked(name: str, matrix: ArrayLike, vectors: ArrayLike) -> tuple[Array, Array]:
    matrix = jnp.asarray(matrix, float)
    vectors = jnp.asarray(vectors, float)
    if vectors.ndim not in (1, 2) or matrix.shape != (vectors.shape[-1], vectors.shape[-1]):
        raise InputError(
            f"{name} needs a matrix of shape (dim, dim), and one vector or rows of dim entries; "
            f"got shapes {matrix.shape} and {vectors.shape}"
        )
    return matrix, vectors


def solve(matrix: ArrayLike, vectors: ArrayLike) -> Array:
    """matrix⁻¹·v, for one vector v or for each row.

    Args:
        matrix: A symmetric matrix, of shape (dim, dim).
        vectors: An array of shape (dim,) or (rows, dim).

    Returns:
        An array of the shape of `vectors`. It is NaN if the matrix is not positive definite.
    """
    matrix, vectors = _checked("solve", matrix, vectors)
    if vectors.ndim == 1:
        return linalg.solved(matrix, vectors)
    return jax.vmap(linalg.solved, (None, 0))(matrix, vectors)


def widths(matrix: ArrayLike, rows: ArrayLike) -> Array:
    """√(x·matrix⁻¹·x), for one vector x or for each row.

    Args:
        matrix: A symmetric matrix, of shape (dim, dim).
        rows: An array of shape (dim,) or (rows, dim).

    Returns:
        One number, or an array of shape (rows,). It is NaN if the matrix is not positive definite.
    """
    matrix, rows = _checked("widths", matrix, rows)
    return jnp.sqrt(squared_widths(matrix, jnp.atleast_2d(rows))).reshape(rows.shape[:-1])
