"""Cheap random draws for the inner loop.

Policies and environments are handed threefry keys, since some JAX samplers take no other kind. On a CPU each use of
one is a loop of its own, and a handful of them would be a third of a round.
"""

import enum
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax._backend.batching import materialize, over_seeds


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def bits(leaf: Any) -> Any:
    """A key's bits, or any other array as it is."""
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def to_numpy(leaf: Any) -> np.ndarray:
    """An array on the host. NumPy cannot hold a key, so a key gives its bits."""
    return np.asarray(bits(leaf))


def from_numpy(array: Any, like: Any) -> Any:
    """Undoes `to_numpy`, given an array of the type that it was."""
    if _is_key(like):
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(jnp.zeros((), like.dtype)))
    return array


def fast(key: PRNGKeyArray) -> PRNGKeyArray:
    """The same 64 bits as a Philox key, whose draws take a single pass. Splitting one is slow to compile."""
    return jax.random.wrap_key_data(jax.random.key_data(key)[..., -2:], impl="philox4x32")


def for_round(stream: PRNGKeyArray, t: ArrayLike) -> PRNGKeyArray:
    """The key of round t. Counter-based generators are built so that consecutive keys give independent draws."""
    offset = jnp.array([0, 1], jnp.uint32) * jnp.asarray(t, jnp.uint32)
    return jax.random.wrap_key_data(jax.random.key_data(stream) + offset, impl="threefry2x32")


class Stream(enum.IntEnum):
    """What a wrapper folds into a key for its own draws. The code that it wraps is unlikely to fold in the same."""

    RESTARTS = 2**30 + 1
    FLIPS = RESTARTS  # these fold it into different keys: a policy's and an environment's
    CORRUPTION = 2**30 + 2
    HEAVY_TAILS = 2**30 + 3
    REVENUES = 2**30 + 4


def where(condition: ArrayLike, first: PRNGKeyArray, second: PRNGKeyArray) -> PRNGKeyArray:
    """The first key if the condition holds, and else the second."""
    chosen = jnp.where(condition, jax.random.key_data(first), jax.random.key_data(second))
    return jax.random.wrap_key_data(chosen, impl="threefry2x32")


def root(seed: ArrayLike) -> PRNGKeyArray:
    """`jax.random.key(seed)`, whatever offset and kind of key the user has set."""
    return jax.random.wrap_key_data(jnp.array([0, 1], jnp.uint32) * jnp.asarray(seed, jnp.uint32), impl="threefry2x32")


_FEW = 32
_settled_for_block = over_seeds(lambda draws: materialize(draws))


def drawn(sampler: Callable[..., Array], key: PRNGKeyArray, shape: tuple[int, ...], dtype: Any) -> Array:
    """The draws of one of JAX's samplers. Many are made as one flat array of their own, which is six times as fast."""
    if len(shape) <= 1 and math.prod(shape) < _FEW:
        return sampler(fast(key), shape, dtype)
    return _settled_for_block(sampler(fast(key), (math.prod(shape),), dtype)).reshape(shape)


def uniform(key: PRNGKeyArray, shape: tuple[int, ...], mirrored: ArrayLike = False) -> Array:
    """Uniform draws u on (0, 1], or 1 - u where `mirrored`.

    All 32 bits are used, since float32's usual draw has nothing below 1e-7.
    """
    words = drawn(jax.random.bits, key, shape, jnp.uint32)
    return (jnp.where(mirrored, ~words, words).astype(float) + 0.5) * 2.0**-32


def normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Standard normal draws. They are made in float32, which is faster, and lets both precisions meet the same ones."""
    return drawn(jax.random.normal, key, shape, jnp.float32).astype(float)


def gumbel(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Standard Gumbel draws, made in float32 as those of `normal` are."""
    return drawn(functools.partial(jax.random.gumbel, mode="low"), key, shape, jnp.float32).astype(float)


def below(key: PRNGKeyArray, n: ArrayLike) -> Array:
    """An integer from 0 to n - 1. The probabilities differ by at most 2**-32."""
    return (jax.random.bits(fast(key), (), jnp.uint32) % jnp.asarray(n, jnp.uint32)).astype(jnp.int32)


@jax.jit
def _threefry(high: Array, low: Array, counter: Array) -> tuple[Array, Array]:
    """JAX's own hash of (0, counter), bit for bit. Written out, it is one vectorised pass instead of a loop."""
    words = (high, low, high ^ low ^ jnp.uint32(0x1BD11BDA))
    a = high
    b = low + counter.astype(jnp.uint32)
    for group in range(1, 6):
        turns = (13, 15, 26, 6) if group % 2 == 1 else (17, 29, 16, 24)
        for turn in turns:
            a = a + b
            b = ((b << turn) | (b >> (32 - turn))) ^ a
        a = a + words[group % 3]
        b = b + words[(group + 1) % 3] + group
    return a, b


def pair(key: PRNGKeyArray) -> tuple[PRNGKeyArray, PRNGKeyArray]:
    """`jax.random.split(key)`, bit for bit, in one pass."""
    high, low = jax.random.key_data(key)[-2:]

    def part(number: int) -> PRNGKeyArray:
        first, second = _threefry(high, low, jnp.uint32(number))
        return jax.random.wrap_key_data(jnp.where(jnp.array([True, False]), first, second), impl="threefry2x32")

    return part(0), part(1)


def normal_grid(high: Array, low: Array, numbers: Array) -> Array:
    """Standard normal draw number `numbers` of the key with the words (high, low). The three broadcast."""
    hashed = jnp.bitwise_xor(*_threefry(high, low, numbers)).astype(jnp.int32)
    uniform = ((hashed >> 7) | 1).astype(jnp.float32) * 2.0**-24  # on (-1, 1), with the bits that float32 can hold
    return (math.sqrt(2) * lax.erf_inv(materialize(uniform))).astype(float)
