"""Lets code written for one seed see the whole block of seeds that `vmap` runs it on."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, ArrayLike

from glbjax import machine
from glbjax.compiling import keeps_barriers

T = TypeVar("T")

_SMALL_LOOP_BYTES = 1024


@custom_vmap
def block_max(value: Array) -> Array:
    """The largest `value` of any seed in the block. The result is not batched, so it can steer a real branch."""
    return value


@block_max.def_vmap
def _block_max_rule(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    # Calling block_max again keeps the reduction alive under an outer vmap.
    return block_max(value.max(axis=0) if batched[0] else value), False


def when(flag: ArrayLike, fn: Callable[[], T], old: T) -> T:
    """`fn()` for the seeds whose `flag` is set, and `old` for the others.

    Unlike `lax.cond` under `vmap`, this skips `fn` when no seed of the block needs it.
    """
    flag = jnp.asarray(flag, bool)
    old = jax.tree.map(jnp.asarray, old)
    return lax.cond(block_max(flag), lambda: choose(flag, fn(), old), lambda: old)


def choose(flag: Array, new: T, old: T) -> T:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), new, old)


def block_width(tree: Any) -> int:
    """The number of seeds that a kernel of `over_seeds` was given."""
    return max(leaf.shape[0] for leaf in jax.tree.leaves(tree))


def over_seeds(kernel: Callable[..., T]) -> Callable[..., T]:
    """Turns a kernel for a block of seeds into a function of one seed, which `vmap` hands the block to.

    Each leaf that the kernel receives has a leading axis: the seeds, or length 1 if they all share it.
    Each leaf that it returns leads with the seeds. In between it is free to choose its own layout.
    """
    block = custom_vmap(jax.jit(kernel))

    @block.def_vmap
    def rule(size: int, batched: list[Any], *args: Any) -> tuple[T, Any]:
        flags = tuple(batched)
        inner = max(jax.tree.leaves(jax.tree.map(lambda leaf, flag: leaf.shape[int(flag)], args, flags)))

        def merge(leaf: Array, flag: bool) -> Array:
            if not flag and leaf.shape[0] == 1:
                return leaf
            rest = leaf.shape[1 + flag :]
            return jnp.broadcast_to(leaf, (size, inner, *rest)).reshape(size * inner, *rest)

        out = block(*jax.tree.map(merge, args, flags))
        unmerged = jax.tree.map(lambda leaf: leaf.reshape(size, inner, *leaf.shape[1:]), out)
        return unmerged, jax.tree.map(lambda _: True, out)

    def single(*args: Any) -> T:
        return jax.tree.map(lambda leaf: leaf[0], block(*jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], args)))

    return single


def settled(tree: T) -> T:
    """The same arrays, written to memory before they are used.

    XLA's CPU backend fuses slices and exponentials into the sums that read them, and the result does not vectorise:
    a pass over the rows takes seven times as long. A barrier prevents that only under the options of `compiling`.
    Under a user's own `jit` it takes a loop, which also keeps jaxlib 0.10.2 from getting the sum of a broadcast wrong.
    """

    def one(leaf: Array) -> Array:
        # XLA makes one kernel of a loop that reads less than this, and there it cannot compile a barrier.
        if leaf.size * leaf.dtype.itemsize < _SMALL_LOOP_BYTES:
            return leaf
        if keeps_barriers.value:
            # With another shape the buffer is not written over in place, which would keep its reader from vectorising.
            return lax.optimization_barrier(leaf[None])[0]
        never = lax.optimization_barrier(jnp.zeros((), bool))
        return lax.while_loop(lambda _: never, lax.optimization_barrier, leaf)

    return jax.tree.map(one, tree) if machine.platform() == "cpu" else tree
