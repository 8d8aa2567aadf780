"""Linear algebra with small positive definite matrices.

The functions up to `cholesky` take a block, with the seeds on the last axis. Those after it are called for one seed,
and under `vmap` work on the whole block at once.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from glbjax._backend import keys, machine
from glbjax._backend.barriers import materialize
from glbjax._backend.batching import over_seeds, seed_count
from glbjax.solvers.kernels.factors import Dense, Factor, Inverted, Looped, Unrolled
from glbjax.solvers.kernels.layout import Matrices, Vectors

# LAPACK is called once per matrix, so elementwise arithmetic across the seeds is far faster for small
# matrices. Its compile time grows with the square of the dimension.
UNROLL_LIMIT = 12
# Up to here a CPU is still faster with a loop over the columns, each step of which works across the seeds.
LOOP_LIMIT = 32


def seeds_last(*arrays: Array) -> list[Array]:
    """A kernel's arguments, broadcast to the block size, with the seeds moved from the first axis to the last."""
    block_size = seed_count(arrays)
    return [jnp.moveaxis(jnp.broadcast_to(array, (block_size, *array.shape[1:])), 0, -1) for array in arrays]


@jax.jit
def diagonal(matrices: Matrices) -> Vectors:
    """Each seed's diagonal."""
    dim = len(matrices)
    if dim <= UNROLL_LIMIT:
        return jnp.stack([matrices[i, i] for i in range(dim)])
    return jnp.diagonal(matrices).T


@jax.jit
def add_diagonal(matrices: Matrices, entries: Array) -> Matrices:
    """Adds one number per seed, or a vector per seed, to the diagonals."""
    return matrices + jnp.where(jnp.eye(len(matrices), dtype=bool)[..., None], entries, 0)


def rounding(matrices: Matrices) -> Vectors:
    """The size of the rounding in a sum of outer products and in its factor, as a diagonal."""
    return 4 * len(matrices) * jnp.finfo(matrices.dtype).eps * diagonal(matrices)


@functools.partial(jax.jit, static_argnames="once")
def cholesky(matrices: Matrices, *, once: bool = False) -> Factor:
    """L with L Lᵀ = A, for each seed. It holds NaN where A is not positive definite.

    `once` says that it will solve for one vector only, which does not repay an inverse.
    """
    dim = len(matrices)
    if dim <= UNROLL_LIMIT:
        return Unrolled.of(matrices) if once or machine.in_thread() else Inverted.of(matrices)
    if dim <= LOOP_LIMIT and machine.platform() == "cpu":
        return Looped.of(matrices)
    return Dense.of(matrices)


def raised(matrix: Float[Array, "dim dim"]) -> Float[Array, "dim dim"]:
    """One seed's matrix, with its diagonal raised by its rounding."""
    return matrix * (1 + 4 * len(matrix) * jnp.finfo(matrix.dtype).eps * jnp.eye(len(matrix)))


@over_seeds
def squared_widths(matrix: Array, rows: Array) -> Array:
    """x·A⁻¹x for each of one seed's rows, from shapes (dim, dim) and (rows, dim) to (rows,).

    A is raised by its rounding, in which a small ridge would be lost.
    """
    matrix, rows = seeds_last(matrix, rows)
    factor = cholesky(add_diagonal(matrix, rounding(matrix)))
    white = jax.vmap(factor.forward)(rows)
    return (white**2).sum(axis=1).T


@over_seeds
def solved(matrix: Array, vector: Array) -> Array:
    """A⁻¹v for one seed, of shape (dim,). A second pass takes back the bias of raising A by its rounding."""
    matrix, vector = seeds_last(matrix, vector)
    factor = cholesky(add_diagonal(matrix, rounding(matrix)))
    first = factor.backward(factor.forward(vector))
    correction = factor.backward(factor.forward(rounding(matrix) * first))
    return (first + correction).T


@over_seeds
def whitened(matrix: Array, rows: Array) -> Array:
    """L⁻¹x for each of one seed's rows, where L Lᵀ = A. Like `rows`, it has shape (rows, dim)."""
    matrix, rows = seeds_last(matrix, rows)
    return jax.vmap(cholesky(matrix).forward)(rows).transpose(2, 0, 1)


@over_seeds
def log_determinant(matrix: Array) -> Array:
    """log det A for one seed's positive definite matrix, of shape (dim, dim)."""
    (matrix,) = seeds_last(matrix)
    pivots = cholesky(matrix, once=True).pivots()
    return 2 * jnp.log(pivots).sum(axis=0)


@over_seeds
def _coloured(precision: Array, white: Array) -> Array:
    """L⁻ᵀ·white for one seed, where L Lᵀ = precision."""
    precision, white = seeds_last(precision, white)
    return cholesky(precision, once=True).backward(materialize(white)).T


def draw_normal(key: PRNGKeyArray, precision: Float[Array, "dim dim"]) -> Float[Array, " dim"]:
    """One draw from N(0, precision⁻¹).

    Args:
        key: A JAX random key.
        precision: The inverse of the covariance, of shape (dim, dim).

    Returns:
        A vector of shape (dim,). It is NaN if `precision` is not positive definite.
    """
    white = keys.normal(key, precision.shape[:1])
    return _coloured(precision, white)
