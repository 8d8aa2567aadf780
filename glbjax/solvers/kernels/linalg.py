"""Linear algebra with a block of small matrices. The seeds are on the last axis, which a CPU vectorises.

The functions up to `cholesky` take a block. Those after it are called for one seed, and under `vmap` work on the
whole block at once.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray

from glbjax._backend import keys, machine
from glbjax._backend.batching import is_large, materialize, over_seeds, seed_count

T = TypeVar("T")

Scalars = Float[Array, " seeds"]
Vectors = Float[Array, "dim seeds"]
Matrices = Float[Array, "dim dim seeds"]
PerArm = Float[Array, "arms seeds"]


def dot(a: Vectors, b: Vectors) -> Scalars:
    """Each seed's inner product."""
    return (a * b).sum(axis=0)


def norm(vectors: Float[Array, "*many dim seeds"]) -> Float[Array, "*many seeds"]:
    """The Euclidean norm of each vector."""
    return jnp.sqrt((vectors**2).sum(axis=-2))


def for_each_arm(solve: Callable[[Vectors], Array], vectors: Float[Array, "arms dim seeds"]) -> Array:
    """A factor's `solve` of each arm's vector, as a kernel of its own."""
    return materialize(jax.vmap(solve)(materialize(vectors)))


def once(values: T, beside: Array) -> T:
    """The values, written to memory, so that they are not computed again in each kernel that reads them.

    `beside` is an array that any loop around them also reads.
    """
    return materialize(values, in_large_loop=is_large(beside))


def _eliminated(matrices: Float[Array, "dim columns seeds"]) -> list[Array]:
    """Row j of Lᵀ from the diagonal on, followed by that of L⁻¹B, where the matrices are A with B beside it."""
    rows: list[Array] = []
    for j in range(len(matrices)):
        row = matrices[j, j:]
        for i, earlier in enumerate(rows):
            row = jnp.subtract(row, earlier[j - i] * earlier[j - i :])
        rows.append(row / jnp.sqrt(row[0]))
    return rows


class Unrolled(NamedTuple):
    """For small matrices and one solve: each entry is its own operation across the seeds."""

    columns: list[Array]
    """Column j of L from the diagonal down, of shape (dim - j, seeds)."""

    @staticmethod
    def of(matrices: Matrices) -> "Unrolled":
        return Unrolled(_eliminated(matrices))

    def pivots(self) -> Vectors:
        return jnp.stack([column[0] for column in self.columns])

    @jax.jit
    def forward(self, vectors: Vectors) -> Vectors:
        solved = []
        rest = vectors
        for column in self.columns:
            solved.append(rest[0] / column[0])
            rest = rest[1:] - solved[-1] * column[1:]
        return jnp.stack(solved)

    @jax.jit
    def backward(self, vectors: Vectors) -> Vectors:
        solved: list[Array] = []
        for column, entry in zip(self.columns[::-1], vectors[::-1], strict=True):
            known = sum(column[1 + i] * value for i, value in enumerate(solved))
            solved.insert(0, (entry - known) / column[0])
        return jnp.stack(solved)


class Inverted(NamedTuple):
    """For small matrices and many solves: it holds L⁻¹, so that a solve is one kernel and not one for each entry.

    That adds rounding in proportion to the condition of L, which is the square root of what factoring A costs anyway.
    """

    inverse: Matrices
    """L⁻¹."""
    roots: Vectors
    """The diagonal of L."""

    @staticmethod
    def of(matrices: Matrices) -> "Inverted":
        dim = len(matrices)
        identity = jnp.broadcast_to(jnp.eye(dim, dtype=matrices.dtype)[..., None], matrices.shape)
        rows = _eliminated(materialize(jnp.concatenate([matrices, identity], axis=1)))
        inverse = jnp.stack([row[-dim:] + 0 * row[0] for row in rows])  # NaN, not inf, at a zero pivot
        return Inverted(inverse=materialize(inverse), roots=jnp.stack([row[0] for row in rows]))

    def pivots(self) -> Vectors:
        return self.roots

    def forward(self, vectors: Vectors) -> Vectors:
        return (self.inverse * materialize(vectors)).sum(axis=1)

    def backward(self, vectors: Vectors) -> Vectors:
        return (self.inverse * materialize(vectors)[:, None]).sum(axis=0)


class Looped(NamedTuple):
    """For middling matrices on a CPU: a loop over the columns, each step of which works across the seeds."""

    columns: Matrices
    """Entry j is column j of L, with zeros from the diagonal up."""
    roots: Vectors
    """The diagonal of L."""

    @staticmethod
    def of(matrices: Matrices) -> "Looped":
        numbers = jnp.arange(len(matrices))

        def add_column(columns: Matrices, j: Array) -> tuple[Matrices, Scalars]:
            row = materialize(lax.dynamic_index_in_dim(columns, j, 1))
            column = materialize(matrices[j] - (columns * row).sum(axis=0))
            root = jnp.sqrt(column[j])
            below = jnp.where(numbers[:, None] > j, column / root, 0)
            return lax.dynamic_update_index_in_dim(columns, below, j, 0), root

        columns, roots = lax.scan(add_column, jnp.zeros_like(matrices), numbers)
        return Looped(columns, roots)

    def pivots(self) -> Vectors:
        return self.roots

    def forward(self, vectors: Vectors) -> Vectors:
        return self._substitute(vectors, self.columns.transpose(1, 0, 2), reverse=False)

    def backward(self, vectors: Vectors) -> Vectors:
        return self._substitute(vectors, self.columns, reverse=True)

    def _substitute(self, vectors: Vectors, lines: Matrices, reverse: bool) -> Vectors:
        """Solves the triangular system whose rows, without their diagonal entries, are `lines`."""

        def solve_entry(solved: Vectors, equation: tuple[Array, ...]) -> tuple[Vectors, None]:
            j, line, entry, root = equation
            return lax.dynamic_update_index_in_dim(solved, (entry - dot(line, solved)) / root, j, 0), None

        vectors = vectors + jnp.zeros_like(self.roots)  # the loop needs a vector for each seed
        start = 0 * vectors
        equations = (jnp.arange(len(lines)), lines, vectors, self.roots)
        solved, _ = lax.scan(solve_entry, start, equations, reverse=reverse)
        return solved


def for_each_seed(fn: Callable[..., T], *arrays: Array) -> T:
    """`fn` of each seed's arrays, with the seeds on the first axis.

    On a CPU, a batched LAPACK call spreads over XLA's threads and waits for them, so a few such calls at once can
    hold every thread and hang the process (jaxlib 0.10.2). A call for one matrix stays on its own thread.
    """
    if machine.platform() == "cpu":
        return lax.map(lambda own: fn(*own), arrays)
    return jax.vmap(fn)(*arrays)


class Dense(NamedTuple):
    """For large matrices: the platform's own library factors each one."""

    lower: Float[Array, "seeds dim dim"]
    """L."""

    @staticmethod
    def of(matrices: Matrices) -> "Dense":
        factorise = functools.partial(jnp.linalg.cholesky, symmetrize_input=False)
        return Dense(for_each_seed(factorise, matrices.transpose(2, 0, 1)))

    def pivots(self) -> Vectors:
        return jnp.diagonal(self.lower, axis1=1, axis2=2).T

    def forward(self, vectors: Vectors) -> Vectors:
        return self._solve(vectors, trans="N")

    def backward(self, vectors: Vectors) -> Vectors:
        return self._solve(vectors, trans="T")

    def _solve(self, vectors: Vectors, trans: str) -> Vectors:
        vectors = jnp.broadcast_to(vectors.T, self.lower.shape[:2])
        substitute = functools.partial(solve_triangular, lower=True, trans=trans)
        return for_each_seed(substitute, self.lower, vectors).T


Factor = Unrolled | Inverted | Looped | Dense


# LAPACK is called once per matrix, so elementwise arithmetic across the seeds is far faster for small
# matrices. Its compile time grows with the square of the dimension.
UNROLL_LIMIT = 12
# Up to here a CPU is still faster with a loop over the columns, each step of which works across the seeds.
LOOP_LIMIT = 32


def seeds_last(*arrays: Array, seeds: int = 1) -> list[Array]:
    """A kernel's arguments, broadcast to the block size or to `seeds`, with the seeds moved to the last axis."""
    block_size = max(seeds, seed_count(arrays))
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


@over_seeds
def eigenvalues(matrix: Array) -> Array:
    """Those of one seed's positive semidefinite matrix, from the least to the greatest."""
    return jnp.maximum(for_each_seed(jnp.linalg.eigvalsh, matrix), 0)


@over_seeds
def eigenbasis(matrix: Array) -> tuple[Array, Array]:
    """`eigenvalues`, and a matrix whose columns are their eigenvectors."""
    values, vectors = for_each_seed(lambda one: tuple(jnp.linalg.eigh(one)), matrix)
    return jnp.maximum(values, 0), vectors
