"""Lets code written for one seed see the whole block of seeds that `vmap` runs it on."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, ArrayLike

from glbjax._backend import machine

T = TypeVar("T")


@custom_vmap
def block_max(value: Array) -> Array:
    """The largest `value` of any seed in the block. The result is not batched, so it can steer a real branch."""
    return value


@block_max.def_vmap
def _block_max_rule(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    # Calling block_max again keeps the reduction alive under an outer vmap.
    return block_max(value.max(axis=0) if batched[0] else value), False


def _like(new: ArrayLike, old: Array) -> Array:
    """What masking does to a leaf's shape and type, such as a Python number's."""
    if jnp.shape(new) == old.shape and getattr(new, "dtype", None) == old.dtype:
        return jnp.asarray(new)
    return jnp.where(True, new, old)


def when(flag: ArrayLike, fn: Callable[[], T], old: T) -> T:
    """`fn()` for the seeds whose `flag` is set, and `old` for the others.

    Unlike `lax.cond` under `vmap`, this skips `fn` when no seed of the block needs it.

    Args:
        flag: One boolean for this seed.
        fn: A function of no arguments, which returns a pytree like `old`.
        old: Any pytree of arrays.

    Returns:
        A pytree with the structure and shapes of `old`.
    """
    flag = jnp.asarray(flag, bool)
    old = jax.tree.map(jnp.asarray, old)
    if machine.in_thread():  # it has one seed, and a mask would copy all of `old`
        return lax.cond(flag, lambda: jax.tree.map(_like, fn(), old), lambda: old)
    return lax.cond(block_max(flag), lambda: optax.tree.where(flag, fn(), old), lambda: old)


def seed_count(tree: Any) -> int:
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
        # The new axis of `vmap` is merged with the seeds that the block already has.
        lengths = jax.tree.map(lambda leaf, flag: leaf.shape[1] if flag else leaf.shape[0], args, flags)
        inner = max(jax.tree.leaves(lengths))

        def merge(leaf: Array, flag: bool) -> Array:
            if not flag and leaf.shape[0] == 1:
                return leaf
            rest = leaf.shape[2:] if flag else leaf.shape[1:]
            return jnp.broadcast_to(leaf, (size, inner, *rest)).reshape(size * inner, *rest)

        out = block(*jax.tree.map(merge, args, flags))
        unmerged = jax.tree.map(lambda leaf: leaf.reshape(size, inner, *leaf.shape[1:]), out)
        return unmerged, jax.tree.map(lambda _: True, out)

    def single(*args: Any) -> T:
        as_block = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], args)
        return jax.tree.map(lambda leaf: leaf[0], block(*as_block))

    return single
