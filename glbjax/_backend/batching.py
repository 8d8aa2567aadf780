"""Lets code written for one seed see the block of seeds that `vmap` runs it on, and keeps that code vectorised."""

import functools
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, ArrayLike

from glbjax._backend import machine, tracing
from glbjax._backend.compiling import stays_compiled
from glbjax._backend.digests import is_foreign
from glbjax._backend.tracing import keeps_barriers
from glbjax.validation import is_traced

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


def where(condition: ArrayLike, first: T, second: T) -> T:
    """`jnp.where` for each leaf of two pytrees. optax has the same, but is too slow to import for every run."""
    return jax.tree.map(functools.partial(jnp.where, condition), first, second)


def repeat_while(
    is_open: Callable[[T], Array], step: Callable[[Array, T], T], first: T, limit: int = 2**31 - 1
) -> tuple[Array, T]:
    """Repeats `step(steps so far, state)` while the state is open, up to a limit. It gives the steps and the state."""
    start = (jnp.zeros((), jnp.int32), first)
    return lax.while_loop(lambda now: is_open(now[1]) & (now[0] < limit), lambda now: (now[0] + 1, step(*now)), start)


def until_all_done(is_running: Callable[[T], Array], step: Callable[[T], T], first: T) -> T:
    """Repeats a solver's `step` on a block, whose seeds are on the last axis, while any of them is running.

    A finished seed is frozen, or its result would depend on how long its neighbours take.
    """

    def turn(state: T) -> T:
        return where(is_running(state), step(state), state)

    return lax.while_loop(lambda state: is_running(state).any(), turn, first)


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
        block = for_settings(tracing.current(), tracing.solving_to.value, tracing.afresh.value)
        as_block = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], args)
        return jax.tree.map(lambda leaf: leaf[0], block(*as_block))

    jitted = jax.jit(single)

    def as_it_stands(*args: Any) -> T:
        """JAX knows a user's family by its class, and would miss an edit of a helper or a global."""
        if tracing.afresh.value is None and is_foreign(args) and is_traced(args):
            with tracing.afresh(uuid.uuid4().hex):
                return jitted(*args)
        return jitted(*args)

    return stays_compiled(as_it_stands, is_solver=True)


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

    block.def_vmap(tracing.under(rule, *settings))
    return tracing.under(block, *settings)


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
