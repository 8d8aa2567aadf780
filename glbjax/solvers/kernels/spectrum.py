"""Eigenvalues of a block of small matrices."""

import jax.numpy as jnp
from jaxtyping import Array

from glbjax._backend.batching import over_seeds
from glbjax.solvers.kernels.factors import for_each_seed


@over_seeds
def eigenvalues(matrix: Array) -> Array:
    """Those of one seed's positive semidefinite matrix, from the least to the greatest."""
    return jnp.maximum(for_each_seed(jnp.linalg.eigvalsh, matrix), 0)


@over_seeds
def eigenbasis(matrix: Array) -> tuple[Array, Array]:
    """`eigenvalues`, and a matrix whose columns are their eigenvectors."""
    values, vectors = for_each_seed(lambda one: tuple(jnp.linalg.eigh(one)), matrix)
    return jnp.maximum(values, 0), vectors
