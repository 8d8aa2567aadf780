"""A sum over a row buffer that `jax.grad` can pass through."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax._backend.barriers import materialize
from glbjax.solvers.kernels.chunks import chunk_length
from glbjax.solvers.kernels.rows import Rows

T = TypeVar("T")


def sum_chunks(fn: Callable[[Rows, Array], T], rows: Rows, size: Array) -> T:
    """The sum of `fn(chunk, number of its first row)` over the first `size` rows of a buffer.

    `jax.grad` cannot reverse a loop of unknown length, so this one visits every chunk and skips the empty ones.
    """
    length = chunk_length(len(rows.count))

    def visit(first: Array) -> T:
        def cut(array: Array) -> Array:
            return lax.dynamic_slice_in_dim(array, first, length, -1, allow_negative_indices=False)

        chunk = Rows(cut(rows.x), cut(rows.count), cut(rows.total))
        return materialize(fn(materialize(chunk), first))

    firsts = jnp.arange(0, len(rows.count), length, dtype=jnp.int32)
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(visit, firsts[0]))

    @jax.checkpoint  # or the gradient would store the terms of every chunk, the empty ones too
    def add(so_far: T, first: Array) -> tuple[T, None]:
        return lax.cond(first < size, lambda: jax.tree.map(jnp.add, so_far, visit(first)), lambda: so_far), None

    return lax.scan(add, zero, firsts)[0]
