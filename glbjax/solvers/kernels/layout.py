"""The arrays of a block of seeds. The seeds are on the last axis, which is the one that a CPU vectorises."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from glbjax._backend.barriers import is_large, materialize

T = TypeVar("T")

Scalars = Float[Array, " seeds"]
Vectors = Float[Array, "dim seeds"]
Matrices = Float[Array, "dim dim seeds"]
PerArm = Float[Array, "arms seeds"]


def dot(a: Vectors, b: Vectors) -> Scalars:
    """Each seed's inner product."""
    return (a * b).sum(axis=0)


def norm(vectors: Float[Array, "*many dim seeds"]) -> Float[Array, "*many seeds"]:
    """The Euclidean norm of each vector."""
    return jnp.sqrt((vectors**2).sum(axis=-2))


def for_each_arm(solve: Callable[[Vectors], Array], vectors: Float[Array, "arms dim seeds"]) -> Array:
    """A factor's `solve` of each arm's vector, as a kernel of its own."""
    return materialize(jax.vmap(solve)(materialize(vectors)))


def once(values: T, beside: Array) -> T:
    """The values, written to memory, so that they are not computed again in each kernel that reads them.

    `beside` is an array that any loop around them also reads.
    """
    return materialize(values, in_large_loop=is_large(beside))
