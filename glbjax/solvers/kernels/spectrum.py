"""Eigenvalues of a block of small matrices."""

import jax.numpy as jnp
from jaxtyping import Array

from glbjax._backend.batching import over_seeds
from glbjax.solvers.kernels.factors import for_each_seed


def _smallest(matrix: Array) -> Array:
    return jnp.maximum(jnp.linalg.eigvalsh(matrix)[0], 0)


@over_seeds
def smallest_eigenvalue(matrix: Array) -> Array:
    """That of one seed's positive semidefinite matrix."""
    return for_each_seed(_smallest, matrix)
