"""The arrays of a block of seeds. The seeds are on the last axis, which is the one that a CPU vectorises."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from glbjax._backend.barriers import settled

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


def within_gap(differences: PerArm, gap: Scalars) -> Array:
    """Whether each arm's difference is at most its seed's gap, of shape (arms, seeds).

    The flags are written to memory, so that the comparison is not fused into each of the kernels that read them.
    """
    return settled(differences <= gap)
