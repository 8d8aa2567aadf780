"""Eigenvalues of a block of small matrices."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax._backend import machine
from glbjax._backend.batching import over_seeds


def _smallest(matrix: Array) -> Array:
    return jnp.maximum(jnp.linalg.eigvalsh(matrix)[0], 0)


@over_seeds
def smallest_eigenvalue(matrix: Array) -> Array:
    """That of one seed's positive semidefinite matrix."""
    if machine.platform() == "cpu":
        return lax.map(_smallest, matrix)  # batched LAPACK calls would have to take turns
    return jax.vmap(_smallest)(matrix)
