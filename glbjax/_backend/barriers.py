"""Ends one of XLA's kernels where a longer one would be slow. No result depends on it."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax._backend import machine
from glbjax._backend.compiling import keeps_barriers

T = TypeVar("T")

# XLA makes one kernel of a loop that reads less than this, and there it cannot compile a barrier.
_SMALL_LOOP_BYTES = 1024


@jax.custom_jvp
def _through_a_loop(array: Array) -> Array:
    never = lax.optimization_barrier(jnp.zeros((), bool))
    return lax.while_loop(lambda _: never, lax.optimization_barrier, array)


@_through_a_loop.defjvp
def _derivative(arrays: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # `jax.grad` cannot pass through the loop itself.
    return arrays[0], tangents[0]


def is_large(array: Array) -> bool:
    """Whether a loop that reads this array may hold a barrier."""
    return array.size * array.dtype.itemsize >= _SMALL_LOOP_BYTES


def _settle(array: Array, in_large_loop: bool) -> Array:
    small = not is_large(array)
    if keeps_barriers.value and (in_large_loop or not small):
        # With another shape the buffer is not written over in place, which would keep its reader from vectorising.
        return lax.optimization_barrier(array[None])[0]
    return array if small else _through_a_loop(array)


def materialize(tree: T, in_large_loop: bool = False) -> T:
    """The same arrays, written to memory before they are used.

    XLA's CPU backend fuses slices and exponentials into the sums that read them, and the result does not vectorise:
    a pass over the rows takes seven times as long. A barrier prevents that only under the options of `compiling`.
    Under a user's own `jit` it takes a loop, which also keeps jaxlib 0.10.2 from getting the sum of a broadcast wrong.

    A small array is left alone, unless the caller knows that any loop around it also reads a large one.
    """
    if machine.platform() != "cpu":
        return tree
    return jax.tree.map(lambda array: _settle(array, in_large_loop), tree)
