"""Observations as the solvers see them, and how a block of seeds reads a table of them, or a buffer in chunks."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from glbjax._backend import machine
from glbjax._backend.batching import materialize
from glbjax.families.base import Family
from glbjax.solvers.kernels.linalg import UNROLL_LIMIT, Matrices, Scalars, Vectors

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


_LANES = 16
"""The SIMD lanes: a chunk's sums run over this many rows side by side. Past 32 terms a lane, XLA is far slower."""
_BANDS_FROM = 8
"""With fewer features, a kernel for each band of a Gram matrix costs more than it saves."""
_BAND = 3
"""The rows of the matrix in each band."""
_LONG_CHUNK = 4096
"""On a GPU the host starts each turn of a loop, so a turn should do more."""
_SHORT_CHUNK = 32
"""A kernel's thread has little memory for what it computes of a chunk."""


def chunk_length(capacity: int, entries: int = 1) -> int:
    """The rows that are read at a time from a buffer with room for this many. A row may have many entries."""
    if machine.platform() == "cpu":
        return max(CHUNK >> (entries - 1).bit_length(), _LANES)
    most = _SHORT_CHUNK if machine.in_thread() else _LONG_CHUNK
    return math.gcd(capacity, max(most >> (entries - 1).bit_length(), 1))


def _cut(array: Array, first: Array, length: int, seed: Array | None) -> Array:
    """A chunk of the last axis. Given a `seed`, it is that of one entry of the first axis."""
    starts = [jnp.zeros_like(first)] * (array.ndim - 1) + [first]
    sizes = [*array.shape[:-1], length]
    if seed is not None:
        starts[0] = seed  # it is clamped to 0 if the seeds share the array
        sizes[0] = 1
    return lax.dynamic_slice(array, starts, sizes, allow_negative_indices=False)


def fold_chunks(
    fn: Callable[[Rows, Array], T],
    rows: Rows,
    size: Array,
    combine: Callable[..., Array] = jnp.add,
    seed: Array | None = None,
) -> T:
    """Combines `fn(chunk, number of its first row)` over the first `size` rows of a buffer, starting from zero."""
    capacity = rows.count.shape[-1]
    entries = 1 if rows.count.ndim <= 2 else rows.count.shape[-2]
    length = 1 if machine.in_thread() else chunk_length(capacity, entries)

    @jax.jit
    def visit(number: Array) -> T:
        first = number * length
        x, count, total = (_cut(array, first, length, seed) for array in (rows.x, rows.count, rows.total))
        chunk = Rows(x, count, total)
        return materialize(fn(materialize(chunk), first), in_large_loop=True)

    def include(number: Array, so_far: T) -> T:
        return jax.tree.map(combine, so_far, visit(number))

    start = jnp.zeros((), jnp.int32)
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(visit, start))
    if machine.in_thread() and capacity > CHUNK:
        # Summed in groups, many rows lose no more to rounding than in a CPU's chunks.
        def include_group(group: Array, so_far: T) -> T:
            own = lax.fori_loop(group * CHUNK, jnp.minimum((group + 1) * CHUNK, size), include, zero)
            return jax.tree.map(combine, so_far, own)

        return lax.fori_loop(start, (size + (CHUNK - 1)) // CHUNK, include_group, zero)
    if length == capacity and machine.platform() != "cpu":  # the rows past `size` are empty, and add nothing
        return include(start, zero)
    n_chunks = lax.div(size + (length - 1), jnp.asarray(length, size.dtype))
    return lax.fori_loop(start, n_chunks, include, zero)


def _in_lanes(values: Array) -> Array:
    """The last axis, of rows, split into (groups, lanes)."""
    return values.reshape(*values.shape[:-1], -1, math.gcd(_LANES, values.shape[-1]))


class Bands(NamedTuple):
    """A symmetric matrix as bands of its rows, each from the diagonal on, which spares most products below it."""

    parts: list[Array]

    def whole(self) -> Matrices:
        """The matrices, once `Buffer.fold` has finished the sums."""
        dim = self.parts[0].shape[1]
        upper = jnp.concatenate([jnp.pad(part, [(0, 0), (dim - part.shape[1], 0), (0, 0)]) for part in self.parts])
        is_upper = jnp.tri(dim, dtype=bool).T[..., None]
        return materialize(jnp.where(is_upper, upper, upper.swapaxes(0, 1)))


def _without_bands(sums: T) -> T:
    def is_bands(node: Any) -> bool:
        return isinstance(node, Bands)

    return jax.tree.map(lambda node: node.whole() if is_bands(node) else node, sums, is_leaf=is_bands)


def finished(sums: T) -> T:
    """One chunk's sums, as `Buffer.fold` would give them."""
    return _without_bands(jax.tree.map(lambda values: jnp.moveaxis(values.sum(axis=-1), 0, -1), sums))


class Chunk:
    """Part of a row buffer, with `ArmRows`'s methods. Values for each row are laid out as (seeds, rows).

    Its sums stop short, at (seeds, ..., lanes), so that they vectorise. `Buffer.fold` finishes them.

    Attributes:
        x: The arms, of shape (seeds, dim, rows).
        first: The number of its first row.
        seed: The one seed of the block that it belongs to, or None if it has the rows of all of them.
    """

    def __init__(self, family: Family, rows: Rows, first: Array, seed: Array | None) -> None:
        self.first = first
        self.seed = seed
        self.family = jax.tree.map(lambda leaf: self.own(leaf)[:, None], family)
        self.x = rows.x
        self.count = rows.count
        self.total = rows.total

    def own(self, values: Array) -> Array:
        """Of values with the block's seeds on the last axis, those of this chunk's seeds."""
        if self.seed is None:
            return values
        return lax.dynamic_slice_in_dim(values, self.seed, 1, -1, allow_negative_indices=False)

    def ready(self, values: T) -> T:
        return materialize(values)

    def scores(self, theta: Vectors) -> Array:
        theta = jnp.expand_dims(self.own(theta), range(2, self.x.ndim))
        if len(theta) <= UNROLL_LIMIT:
            return materialize(short_sum(self.x, theta, 1))
        return materialize((self.x * theta.swapaxes(0, 1)).sum(axis=1))

    def squares(self) -> Array:
        return (self.x**2).sum(axis=1)

    def sum(self, values: Array) -> Array:
        return _in_lanes(self.ready(values)).sum(axis=-2)

    def max(self, values: Array) -> Array:
        return _in_lanes(self.ready(values)).max(axis=-2)

    def combination(self, weights: Array) -> Array:
        return (_in_lanes(self.x) * _in_lanes(weights)[:, None]).sum(axis=-2)

    def gram(self, weights: Array) -> Any:
        """Σ weight·x xᵀ, as an array or as `Bands`. `Buffer.fold` makes matrices of either."""
        dim = self.x.shape[1]
        if dim > UNROLL_LIMIT:
            return self.products(self.x, self.x, weights)
        x = _in_lanes(self.x)
        weighted = x * _in_lanes(weights)[:, None]

        def band(first: int, last: int) -> Array:
            return (x[:, None, first:] * weighted[:, first:last, None]).sum(axis=-2)

        if machine.in_thread():  # its compiler drops each product that is not used
            return Bands([band(0, dim)])
        if dim < _BANDS_FROM:
            return band(0, dim)
        return Bands([band(first, first + _BAND) for first in range(0, dim, _BAND)])

    def products(self, left: Array, right: Array, weights: Array) -> Array:
        """Σ weight·left rightᵀ, for two sets of features that are laid out as `x` is."""
        weighted = left * weights[:, None]
        right = jnp.broadcast_to(right, (len(weighted), *right.shape[1:]))
        return jnp.einsum("sin,sjn->sij", weighted, right)[..., None]


class Buffer(NamedTuple):
    """The row buffers of a block, read in place."""

    family: Family
    rows: Rows
    sizes: Array
    """How many rows each seed reads, of shape (seeds,)."""

    def only(self, wanted: Array) -> "Buffer":
        """The buffers of the wanted seeds. What `fold` gives for the others means nothing."""
        return self._replace(sizes=jnp.where(wanted, self.sizes, 0))

    def fold(self, fn: Callable[[Chunk], Any], largest: bool = False) -> Any:
        """The sum, or the maximum, of what `fn` makes of each chunk, with the seeds moved to the last axis."""
        combine = jnp.maximum if largest else jnp.add
        across_lanes = jnp.max if largest else jnp.sum

        def finish(values: Array) -> Array:
            return jnp.moveaxis(across_lanes(values, axis=-1), 0, -1)

        def read(size: Array, seed: Array | None) -> Any:
            def visit(chunk: Rows, first: Array) -> Any:
                return fn(Chunk(self.family, chunk, first, seed))

            return jax.tree.map(finish, fold_chunks(visit, self.rows, size, combine, seed))

        if machine.platform() != "cpu":
            return _without_bands(read(self.sizes.max(), None))
        return _without_bands(self._seed_by_seed(jax.jit(read)))

    def _seed_by_seed(self, read: Callable[[Array, Array], T]) -> T:
        """`read(size, seed)` for each seed that has rows to read, and zero for the others."""
        n_seeds = len(self.sizes)
        numbers = jnp.arange(n_seeds, dtype=jnp.int32)
        zero = jnp.zeros((), jnp.int32)

        def next_from(seed: Array) -> Array:
            return jnp.where((self.sizes > 0) & (numbers >= seed), numbers, n_seeds).min()

        def read_one(state: tuple[Array, Any]) -> tuple[Array, Any]:
            seed, results = state

            def stored(everyone: Array, own: Array) -> Array:
                return lax.dynamic_update_slice_in_dim(everyone, own, seed, -1, allow_negative_indices=False)

            size = lax.dynamic_index_in_dim(self.sizes, seed, keepdims=False, allow_negative_indices=False)
            return next_from(seed + 1), jax.tree.map(stored, results, read(size, seed))

        shapes = jax.eval_shape(read, self.sizes[0], zero)
        blank = jax.tree.map(lambda leaf: jnp.zeros((*leaf.shape[:-1], n_seeds), leaf.dtype), shapes)
        _, results = lax.while_loop(lambda state: state[0] < n_seeds, read_one, (next_from(zero), blank))
        return results


def sum_chunks(fn: Callable[[Rows, Array], T], rows: Rows, size: Array) -> T:
    """The sum of `fn(chunk, number of its first row)` over the first `size` rows of a buffer.

    `jax.grad` cannot reverse a loop of unknown length, so this one visits every chunk and skips the empty ones.
    """
    capacity = rows.count.shape[-1]
    length = chunk_length(capacity, rows.count.size // capacity)

    def visit(first: Array) -> T:
        def cut(array: Array) -> Array:
            return lax.dynamic_slice_in_dim(array, first, length, -1, allow_negative_indices=False)

        chunk = Rows(cut(rows.x), cut(rows.count), cut(rows.total))
        return materialize(fn(materialize(chunk), first))

    firsts = jnp.arange(0, capacity, length, dtype=jnp.int32)
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(visit, firsts[0]))

    @jax.checkpoint  # or the gradient would store the terms of every chunk, the empty ones too
    def add(so_far: T, first: Array) -> tuple[T, None]:
        return lax.cond(first < size, lambda: jax.tree.map(jnp.add, so_far, visit(first)), lambda: so_far), None

    return lax.scan(add, zero, firsts)[0]
