"""The third and fourth derivatives of a loss, which are kept over the pairs of features i <= j.

The seeds are on the first axis of each tensor, and the pairs on the last.
"""

import numpy as np
from jaxtyping import Array, Float

from glbjax._backend.batching import materialize
from glbjax.solvers.kernels.linalg import Matrices
from glbjax.solvers.kernels.rows import places

Tensor = Float[Array, "seeds features pairs"]

_LONGEST_SUM = 32
"""XLA writes out all the terms of a longer sum before it adds them."""


def pair_count(dim: int) -> int:
    return dim * (dim + 1) // 2


def pairs_of(x: Array) -> Array:
    """The products x_i·x_j with i <= j, of features on axis 1."""
    first, second = np.triu_indices(x.shape[1])
    return materialize(x[:, first] * x[:, second])


def with_product(tensor: Tensor, left: Array, pairs: Array, weight: Array) -> Tensor:
    """tensor + weight·left pairsᵀ, for each seed."""
    return tensor + materialize(weight[:, None] * left)[:, :, None] * pairs[:, None]


def _contracted(tensor: Tensor, features: Array, dim: int) -> Matrices:
    terms = tensor * materialize(features)[:, :, None]
    if terms.shape[1] > _LONGEST_SUM:
        # There are dim·(dim + 1)/2 terms, so they fall into groups of whichever of dim and dim + 1 is odd.
        group = dim if dim % 2 else dim + 1
        grouped = tensor.reshape(len(tensor), -1, group, tensor.shape[-1])
        terms = grouped * materialize(features).reshape(len(features), -1, group, 1)
        terms = materialize(terms.sum(axis=2))
    triangle = materialize(terms.sum(axis=1))
    return materialize(triangle.T)[places(dim)]


def along_once(third: Tensor, move: Float[Array, "seeds dim"]) -> Matrices:
    """The derivative of the Hessian along a move."""
    return materialize(_contracted(third, move, move.shape[1]))


def along_twice(fourth: Tensor, move: Float[Array, "seeds dim"]) -> Matrices:
    """The second derivative of the Hessian along a move."""
    dim = move.shape[1]
    first, second = np.triu_indices(dim)
    repeats = np.where(first == second, 1, 2).astype(move.dtype)
    return materialize(_contracted(fourth, repeats * pairs_of(move), dim))
