"""Observations as the solvers see them, and the layout in which a block of seeds reads a table of them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from glbjax._backend.barriers import materialize
from glbjax.families.base import Family
from glbjax.solvers.kernels.layout import Matrices, Scalars, Vectors
from glbjax.solvers.kernels.linalg import UNROLL_LIMIT

T = TypeVar("T")

CHUNK = 512
"""A CPU reads a row buffer this many rows at a time, and its capacity is a multiple of it."""

_OUTER_PRODUCT_LIMIT = 2**22
"""Up to this many entries, the outer products of a shared table's arms are computed once and kept."""
_SMALL_PRODUCT = 256
"""Up to this many entries, a plain sum beats the fixed cost of a matrix product."""


class Rows(NamedTuple):
    """One seed's observations: each row is an arm, its number of pulls, and the sum of their rewards.

    Attributes:
        x: The features, of shape (dim, rows).
        count: The pulls in each row, of shape (rows,).
        total: The sum of each row's rewards, of shape (rows,).
        size: How many rows of a buffer are in use, the rest being zero; None for a table that is always read whole.
    """

    x: Float[Array, "dim rows"]
    count: Float[Array, " rows"]  # type: ignore[assignment]
    total: Float[Array, " rows"]
    size: Int[Array, ""] | None = None


@functools.partial(jax.jit, static_argnums=2)
def short_sum(x: Array, theta: Array, axis: int) -> Array:
    """Σ x·theta over the features, term by term, so that it fuses with whatever reads it."""
    terms = map(jnp.multiply, jnp.unstack(x, axis=axis), jnp.unstack(theta))
    return functools.reduce(jnp.add, terms)


def combined(x: Float[Array, "dim rows copies"], weights: Float[Array, "rows seeds"]) -> Vectors:
    """Σ weight·x. `copies` is 1 where the seeds share their arms, and the block size where each has its own."""
    if x.shape[2] == 1 and x.size > _SMALL_PRODUCT:
        return x[..., 0] @ weights
    return (x * weights).sum(axis=1)


def places(dim: int) -> np.ndarray:
    """Where each entry of a symmetric matrix lies in a list of its upper triangle, of shape (dim, dim)."""
    upper = np.zeros((dim, dim), np.int32)
    upper[np.triu_indices(dim)] = range(dim * (dim + 1) // 2)
    return np.maximum(upper, upper.T)


class ArmRows:
    """A table of few rows, for a block of `seeds` seeds. Values for each row are laid out as (rows, seeds).

    Attributes:
        x: The arms, of shape (dim, rows, copies), with one copy if the seeds share them.
        count: The pulls of each row.
        total: The sum of each row's rewards.
        shared: The arms as (dim, rows) if the seeds share them, else None.
        outer: The upper triangle of each shared arm's x xᵀ, of shape (dim·(dim + 1)/2, rows), or None.
    """

    def __init__(self, family: Family, rows: Rows, seeds: int) -> None:
        self.family = family
        self.x = rows.x.transpose(1, 2, 0)
        self.count, self.total = materialize((rows.count.T, rows.total.T))
        dim, n_rows, copies = self.x.shape
        self.shared = self.x[..., 0] if copies == 1 else None
        self._uses_matrix_products = copies == 1 and self.x.size > _SMALL_PRODUCT
        # Where the seeds share their arms, the upper triangles of all their Hessians are one matrix product.
        self.outer = None
        if self.shared is not None and seeds > 1 and dim * dim * n_rows <= _OUTER_PRODUCT_LIMIT:
            first, second = np.triu_indices(dim)
            self.outer = self.shared[first] * self.shared[second]

    def only(self, wanted: Array) -> "ArmRows":
        """The table is read for all the seeds at once, so nothing is saved on those that are not wanted."""
        return self

    def fold(self, fn: Callable[[Any], T], largest: bool = False) -> T:
        """The sum, or the maximum, of what `fn` makes of each part of the rows. A table is one part."""
        return self.ready(fn(self))

    def ready(self, values: T) -> T:
        """The same values, ready to be summed with the features."""
        if self._uses_matrix_products:
            return values
        return materialize(values)

    def slopes(self, z: Array) -> tuple[Array, Array]:
        """Each row's residual and weight, ready to be summed."""
        return self.ready(self.family.fused_slopes(z, self.count, self.total, materialize))

    def loss_change(self, z: Array, move: Array) -> Array:
        """The change in each row's loss, times g, as its score goes from z to z + move."""
        return self.family.fused_loss_change(z, move, self.count, self.total, materialize)

    def scores(self, theta: Vectors) -> Array:
        """x·theta for each row."""
        if len(theta) <= UNROLL_LIMIT:
            return short_sum(self.x, theta[:, None], 0)
        if self.shared is not None:
            return self.shared.T @ theta
        return (self.x * theta[:, None]).sum(axis=0)

    def squares(self) -> Array:
        """‖x‖² for each row."""
        return (self.x**2).sum(axis=0)

    def sum(self, values: Array) -> Scalars:
        """The sum over the rows."""
        return materialize(values).sum(axis=0)

    def max(self, values: Array) -> Scalars:
        """The maximum over the rows."""
        return values.max(axis=0)

    def combination(self, weights: Array) -> Vectors:
        """Σ weight·x."""
        return combined(self.x, weights)

    def gram(self, weights: Array) -> Matrices:
        """Σ weight·x xᵀ."""
        dim = len(self.x)
        if self.outer is not None:
            if self._uses_matrix_products:
                triangle = self.outer @ weights
            else:
                triangle = (self.outer[..., None] * weights).sum(axis=1)
            return materialize(triangle)[places(dim)]
        if self.shared is not None:
            return jnp.einsum("ins,jn->ijs", self.x * weights, self.shared)
        if dim <= UNROLL_LIMIT:
            return (self.x[:, None] * (self.x * weights)).sum(axis=2)
        return jnp.einsum("ins,jns->ijs", self.x * weights, self.x)
