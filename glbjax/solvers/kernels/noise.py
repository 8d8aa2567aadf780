"""Normal draws in the layouts that vectorise."""

import jax.numpy as jnp
from jaxtyping import Array

from glbjax._backend import keys
from glbjax._backend.batching import materialize, over_seeds, seed_count
from glbjax.families.base import Family
from glbjax.solvers.kernels.linalg import Matrices, Vectors, cholesky
from glbjax.solvers.kernels.rows import ArmRows, Chunk, Rows, combined

_LONG_TABLE = 256


def _draws(variance: Array, key_data: Array, numbers: Array) -> Array:
    """N(0, variance) for a table's rows, with the seeds on the last axis."""
    high, low = materialize((key_data[:, 0], key_data[:, 1]))
    white = keys.normal_grid(high, low, numbers)
    deviation, white = materialize((jnp.sqrt(variance), white))
    return deviation * white


@over_seeds
def row_noise(x: Array, variance: Array, key_data: Array, first: Array) -> Array:
    """Σ z·x with z ~ N(0, variance), for the rows numbered from `first`. The longer axis goes last, to vectorise."""
    numbers = first[:, None] + jnp.arange(variance.shape[1])
    if variance.shape[1] >= _LONG_TABLE:
        white = keys.normal_grid(key_data[:, :1], key_data[:, 1:], numbers)
        return (x * materialize(jnp.sqrt(variance) * white)[:, None]).sum(axis=2)
    return materialize(combined(x.transpose(1, 2, 0), _draws(variance.T, key_data, numbers.T))).T


@over_seeds
def fitted_table_noise(family: Family, rows: Rows, theta: Array, key_data: Array) -> Array:
    """`row_noise` at the variances that theta predicts, without leaving the solvers' layout."""
    table = ArmRows(family, rows, seed_count((family, rows, theta, key_data)))
    variance = jnp.where(table.count == 0, 0, table.count * family.variance(table.scores(theta.T)))
    numbers = jnp.arange(len(variance))[:, None]
    return materialize(table.combination(_draws(variance, key_data, numbers))).T


def chunk_noise(chunk: Chunk, variance: Array, key_data: Array) -> Array:
    """A chunk's part of `row_noise`. `key_data` has shape (2, seeds)."""
    high, low = chunk.own(key_data)[:, :, None]
    white = materialize(keys.normal_grid(high, low, chunk.first + jnp.arange(chunk.x.shape[-1])[None]))
    return chunk.combination(materialize(jnp.sqrt(variance) * white))


def normal_with_covariance(covariance: Matrices, key_data: Array) -> Vectors:
    """A draw from N(0, covariance) for each seed, where that is positive definite."""
    white = materialize(keys.normal_grid(key_data[0], key_data[1], jnp.arange(len(covariance))[:, None]))
    # With L Lᵀ = covariance, this is L·white.
    return (covariance * materialize(cholesky(covariance, once=True).backward(white.astype(covariance.dtype)))).sum(
        axis=1
    )
