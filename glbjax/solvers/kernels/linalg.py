"""Cholesky factors of a block of small matrices, with the seeds on the last axis."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray

from glbjax._backend import keys
from glbjax._backend.barriers import settled
from glbjax._backend.batching import over_seeds, seed_count

Vectors = Float[Array, "dim seeds"]
Matrices = Float[Array, "dim dim seeds"]
Scalars = Float[Array, " seeds"]

# LAPACK is called once per matrix, so elementwise arithmetic across the seeds is far faster for small
# matrices. Its compile time grows with the square of the dimension.
UNROLL_LIMIT = 12
# Up to here a CPU is still faster with a loop over the columns, each step of which works across the seeds.
LOOP_LIMIT = 32


@jax.jit
def diagonal(matrices: Matrices) -> Vectors:
    return jnp.stack([matrices[i, i] for i in range(len(matrices))]) if _small(matrices) else jnp.diagonal(matrices).T


@jax.jit
def add_diagonal(matrices: Matrices, entries: Array) -> Matrices:
    """Adds one number per seed, or a vector per seed, to the diagonals."""
    return matrices + jnp.where(jnp.eye(len(matrices), dtype=bool)[..., None], entries, 0)


def rounding(matrices: Matrices) -> Vectors:
    """The size of the rounding in a sum of outer products and in its factor, as a diagonal."""
    return 4 * len(matrices) * jnp.finfo(matrices.dtype).eps * diagonal(matrices)


def dot(a: Vectors, b: Vectors) -> Scalars:
    return (a * b).sum(axis=0)


def _small(matrices: Matrices) -> bool:
    return len(matrices) <= UNROLL_LIMIT


class _Unrolled(NamedTuple):
    columns: list[Array]  # column j of L, from the diagonal down

    def pivots(self) -> Vectors:
        """The diagonal of L."""
        return jnp.stack([column[0] for column in self.columns])

    @jax.jit
    def forward(self, rest: Vectors) -> Vectors:
        """L⁻¹ v."""
        solved = []
        for column in self.columns:
            solved.append(rest[0] / column[0])
            rest = rest[1:] - solved[-1] * column[1:]
        return jnp.stack(solved)

    @jax.jit
    def backward(self, vectors: Vectors) -> Vectors:
        """L⁻ᵀ v."""
        solved: list[Array] = []
        for column, entry in zip(self.columns[::-1], vectors[::-1], strict=True):
            known = sum(column[1 + i] * value for i, value in enumerate(solved))
            solved.insert(0, (entry - known) / column[0])
        return jnp.stack(solved)


def _eliminated(matrices: Array) -> list[Array]:
    """Row j of Lᵀ from the diagonal on, followed by that of L⁻¹B, where the matrices are A with B beside it."""
    rows: list[Array] = []
    for j in range(len(matrices)):
        updates = (earlier[j - i] * earlier[j - i :] for i, earlier in enumerate(rows))
        row = functools.reduce(jnp.subtract, updates, matrices[j, j:])
        rows.append(row / jnp.sqrt(row[0]))
    return rows


class _Inverted(NamedTuple):
    """It holds L⁻¹, so that a solve is one kernel and not one for each entry.

    That adds rounding in proportion to the condition of L, which is the square root of what factoring A costs anyway.
    """

    inverse: Matrices
    roots: Vectors

    def pivots(self) -> Vectors:
        return self.roots

    def forward(self, vectors: Vectors) -> Vectors:
        return (self.inverse * settled(vectors)).sum(axis=1)

    def backward(self, vectors: Vectors) -> Vectors:
        return (self.inverse * settled(vectors)[:, None]).sum(axis=0)

    @staticmethod
    def of(matrices: Matrices) -> "_Inverted":
        identity = jnp.broadcast_to(jnp.eye(len(matrices), dtype=matrices.dtype)[..., None], matrices.shape)
        rows = _eliminated(settled(jnp.concatenate([matrices, identity], axis=1)))
        inverse = jnp.stack([row[-len(rows) :] + 0 * row[0] for row in rows])  # NaN, not inf, at a zero pivot
        return _Inverted(settled(inverse), jnp.stack([row[0] for row in rows]))


class _Looped(NamedTuple):
    columns: Matrices
    """Column j of L, with zeros from the diagonal up."""
    roots: Vectors

    def pivots(self) -> Vectors:
        return self.roots

    def _substitute(self, vectors: Vectors, lines: Matrices, reverse: bool) -> Vectors:
        def step(solved: Vectors, known: tuple[Array, ...]) -> tuple[Vectors, None]:
            j, line, entry, root = known
            return lax.dynamic_update_index_in_dim(solved, (entry - dot(line, solved)) / root, j, 0), None

        vectors = vectors + jnp.zeros_like(self.roots)
        return lax.scan(step, 0 * vectors, (jnp.arange(len(lines)), lines, vectors, self.roots), reverse=reverse)[0]

    def forward(self, vectors: Vectors) -> Vectors:
        return self._substitute(vectors, self.columns.transpose(1, 0, 2), False)

    def backward(self, vectors: Vectors) -> Vectors:
        return self._substitute(vectors, self.columns, True)

    @staticmethod
    def of(matrices: Matrices) -> "_Looped":
        numbers = jnp.arange(len(matrices))

        def step(columns: Matrices, j: Array) -> tuple[Matrices, Scalars]:
            row = settled(lax.dynamic_index_in_dim(columns, j, 1))
            column = settled(matrices[j] - (columns * row).sum(axis=0))
            root = jnp.sqrt(column[j])
            below = jnp.where(numbers[:, None] > j, column / root, 0)
            return lax.dynamic_update_index_in_dim(columns, below, j, 0), root

        return _Looped(*lax.scan(step, jnp.zeros_like(matrices), numbers))


def _each(fn: Callable[..., Array], *blocks: Array) -> Array:
    """`fn` of each seed's arrays.

    On a CPU, a batched LAPACK call spreads over XLA's threads and waits for them, so a few such calls at once can
    hold every thread and hang the process (jaxlib 0.10.2). A call for one matrix stays on its own thread.
    """
    return lax.map(lambda own: fn(*own), blocks) if jax.default_backend() == "cpu" else jax.vmap(fn)(*blocks)


class _Dense(NamedTuple):
    lower: Float[Array, "seeds dim dim"]

    def pivots(self) -> Vectors:
        return jnp.diagonal(self.lower, axis1=1, axis2=2).T

    def _solve(self, vectors: Vectors, trans: str) -> Vectors:
        vectors = jnp.broadcast_to(vectors.T, self.lower.shape[:2])
        return _each(functools.partial(solve_triangular, lower=True, trans=trans), self.lower, vectors).T

    def forward(self, vectors: Vectors) -> Vectors:
        return self._solve(vectors, "N")

    def backward(self, vectors: Vectors) -> Vectors:
        return self._solve(vectors, "T")


Factor = _Unrolled | _Inverted | _Looped | _Dense


@functools.partial(jax.jit, static_argnames="once")
def cholesky(matrices: Matrices, *, once: bool = False) -> Factor:
    """L with L Lᵀ = A, for each seed. It holds NaN where A is not positive definite.

    `once` says that it will solve for one vector only, which does not repay an inverse.
    """
    if _small(matrices):
        return _Unrolled(_eliminated(matrices)) if once else _Inverted.of(matrices)
    if len(matrices) <= LOOP_LIMIT and jax.default_backend() == "cpu":
        return _Looped.of(matrices)
    return _Dense(_each(functools.partial(jnp.linalg.cholesky, symmetrize_input=False), matrices.transpose(2, 0, 1)))


def seeds_last(*arrays: Array) -> list[Array]:
    """A kernel's arguments at the block's full width, with the seeds moved from the first axis to the last."""
    seeds = seed_count(arrays)
    return [jnp.moveaxis(jnp.broadcast_to(array, (seeds, *array.shape[1:])), 0, -1) for array in arrays]


@over_seeds
def squared_widths(matrix: Array, rows: Array) -> Array:
    """x·A⁻¹x for each of one seed's rows. A is raised by its rounding, in which a small ridge would be lost."""
    matrix, rows = seeds_last(matrix, rows)
    return (jax.vmap(cholesky(add_diagonal(matrix, rounding(matrix))).forward)(rows) ** 2).sum(axis=1).T


def raised(matrix: Array) -> Array:
    """One seed's matrix, raised by its rounding."""
    return matrix * (1 + 4 * len(matrix) * jnp.finfo(matrix.dtype).eps * jnp.eye(len(matrix)))


@over_seeds
def solved(matrix: Array, vector: Array) -> Array:
    """A⁻¹v for one seed. A second pass takes back the bias of raising A by its rounding."""
    matrix, vector = seeds_last(matrix, vector)
    factor = cholesky(add_diagonal(matrix, rounding(matrix)))
    first = factor.backward(factor.forward(vector))
    return (first + factor.backward(factor.forward(rounding(matrix) * first))).T


@over_seeds
def whitened(matrix: Array, rows: Array) -> Array:
    """L⁻¹x for each of one seed's rows, where L Lᵀ = A."""
    matrix, rows = seeds_last(matrix, rows)
    return jax.vmap(cholesky(matrix).forward)(rows).transpose(2, 0, 1)


@over_seeds
def log_determinant(matrix: Array) -> Array:
    """Of one seed's positive definite matrix."""
    return 2 * jnp.log(cholesky(*seeds_last(matrix), once=True).pivots()).sum(axis=0)


@over_seeds
def _colour(precision: Array, white: Array) -> Array:
    precision, white = seeds_last(precision, white)
    return cholesky(precision, once=True).backward(settled(white)).T


def draw_normal(key: PRNGKeyArray, precision: Float[Array, "dim dim"]) -> Float[Array, " dim"]:
    """One draw from N(0, precision⁻¹). It is NaN if `precision` is not positive definite."""
    return _colour(precision, jax.random.normal(keys.fast(key), precision.shape[:1], precision.dtype))
