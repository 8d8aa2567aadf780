"""Lets code written for one seed see the whole block of seeds that `vmap` runs it on."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, ArrayLike

from glbjax._backend import machine, precision

T = TypeVar("T")


@custom_vmap
def block_max(value: Array) -> Array:
    """The largest `value` of any seed in the block. The result is not batched, so it can steer a real branch."""
    return value


@block_max.def_vmap
def _block_max_rule(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    # Calling block_max again keeps the reduction alive under an outer vmap.
    return block_max(value.max(axis=0) if batched[0] else value), False


def conformed(new: Any, old: Any) -> Any:
    """A leaf in the dtype of `old` if it has only another width, as when an int64 index takes the place of an int32."""
    for kind in (jnp.floating, jnp.integer):
        if jnp.issubdtype(jax.typeof(new).dtype, kind) and jnp.issubdtype(old.dtype, kind):
            return jnp.asarray(new).astype(old.dtype)
    return new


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

    def masked(new: Any, kept: Array) -> Array:
        # A kernel's thread has one seed, so it needs no mask, which would copy all of `old`.
        needs_no_mask = machine.in_thread() and (jnp.shape(new), jax.typeof(new).dtype) == (kept.shape, kept.dtype)
        return new if needs_no_mask else conformed(jnp.where(flag, new, kept), kept)

    return lax.cond(block_max(flag), lambda: jax.tree.map(masked, fn(), old), lambda: old)


def seed_count(tree: Any) -> int:
    """The number of seeds that a kernel of `over_seeds` was given."""
    return max(leaf.shape[0] for leaf in jax.tree.leaves(tree))


def over_seeds(kernel: Callable[..., T]) -> Callable[..., T]:
    """Turns a kernel for a block of seeds into a function of one seed, which `vmap` hands the block to.

    Each leaf that the kernel receives has a leading axis: the seeds, or length 1 if they all share it.
    Each leaf that it returns leads with the seeds. In between it is free to choose its own layout.
    """
    for_settings = functools.cache(functools.partial(_for_blocks, kernel))

    def single(*args: Any) -> T:
        block = for_settings(precision.current(), precision.solving_to.value)
        as_block = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], args)
        return jax.tree.map(lambda leaf: leaf[0], block(*as_block))

    return single


def _for_blocks(kernel: Callable[..., T], *settings: Any) -> Callable[..., T]:
    """The kernel, with a rule for `vmap`. Both keep the settings, since the rule may run after their block ends."""
    block = custom_vmap(jax.jit(kernel))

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

    block.def_vmap(precision.under(rule, *settings))
    return precision.under(block, *settings)
