"""How a block of seeds reads its row buffers: a chunk at a time, and on a CPU only for the seeds that need it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax._backend import machine
from glbjax._backend.barriers import materialize
from glbjax.families.base import Family
from glbjax.solvers.kernels.layout import Matrices, Vectors
from glbjax.solvers.kernels.linalg import UNROLL_LIMIT
from glbjax.solvers.kernels.rows import CHUNK, Rows, short_sum

T = TypeVar("T")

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


def chunk_length(capacity: int) -> int:
    """The rows that are read at a time from a buffer with room for this many."""
    if machine.platform() == "cpu":
        return CHUNK
    return math.gcd(capacity, _SHORT_CHUNK if machine.in_thread() else _LONG_CHUNK)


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
    length = 1 if machine.in_thread() else chunk_length(capacity)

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
    return values.reshape(*values.shape[:-1], -1, min(_LANES, values.shape[-1]))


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

    def slopes(self, z: Array) -> tuple[Array, Array]:
        """Each row's residual and weight, ready to be summed."""
        return self.ready(self.family.fused_slopes(z, self.count, self.total, materialize))

    def loss_change(self, z: Array, move: Array) -> Array:
        return self.family.fused_loss_change(z, move, self.count, self.total, materialize)

    def scores(self, theta: Vectors) -> Array:
        theta = self.own(theta)
        if len(theta) <= UNROLL_LIMIT:
            return materialize(short_sum(self.x, theta[..., None], 1))
        return materialize((self.x * theta.T[..., None]).sum(axis=1))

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
