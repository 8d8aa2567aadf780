"""Four ways to hold the Cholesky factors of a block of matrices. `linalg.cholesky` chooses among them.

With L Lᵀ = A for each seed, each kind has `pivots()`, the diagonal of L; `forward(v)`, which is L⁻¹v; and
`backward(v)`, which is L⁻ᵀv. All three have shape (dim, seeds).
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from glbjax._backend import machine
from glbjax._backend.barriers import materialize
from glbjax.solvers.kernels.layout import Matrices, Scalars, Vectors, dot

T = TypeVar("T")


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
