"""Σ z·x over a row buffer, with independent normal z.

The sum is itself normal. Where the summary gives its covariance to within the solver's tolerance, it is drawn with one
normal for each feature. Elsewhere it takes one for each row.
"""

import jax.numpy as jnp
from jaxtyping import Array

from glbjax._backend.batching import over_seeds, seed_count
from glbjax._backend.tracing import tolerance
from glbjax.families.base import Family
from glbjax.solvers.kernels.linalg import rounding, seeds_last
from glbjax.solvers.kernels.noise import chunk_noise, normal_with_covariance
from glbjax.solvers.kernels.rows import Chunk, Rows
from glbjax.solvers.likelihood import Likelihood
from glbjax.solvers.objective import Loss
from glbjax.solvers.summary import Summary


@over_seeds
def fitted_buffer_noise(family: Family, rows: Rows, summary: Summary | None, theta: Array, key_data: Array) -> Array:
    """One seed's sum divided by g, where z has the variance that theta predicts. Its covariance is the Hessian."""
    block_size = seed_count((family, rows, summary, theta, key_data))
    theta, key_data = seeds_last(theta, key_data, seeds=block_size)
    loss = Loss(family, rows, summary, 0.0, block_size)

    def part(chunk: Chunk) -> Array:
        variance = jnp.where(chunk.count == 0, 0, chunk.count * chunk.family.variance(chunk.scores(theta)))
        return chunk_noise(chunk, variance, key_data)

    if loss.taylor is None or type(family).variance is not Family.variance:
        return (loss.likelihood.data.fold(part) / family.dispersion).T
    predicted = loss.taylor.at(theta)
    accurate = predicted.errors.hessian <= tolerance(theta.dtype)
    from_rows = loss.likelihood.only(~accurate).data.fold(part) / family.dispersion
    return jnp.where(accurate, normal_with_covariance(predicted.hessian, key_data), from_rows).T


@over_seeds
def unit_buffer_noise(rows: Rows, summary: Summary, key_data: Array) -> Array:
    """One seed's sum, where z has a variance of 1 for each pull. Its covariance is the Gram matrix."""
    block_size = seed_count((rows, summary, key_data))
    gram, key_data = seeds_last(summary.gram.value, key_data, seeds=block_size)
    error = rounding(gram).max(axis=0) / summary.gram_floor
    accurate = summary.sound & (error <= tolerance(gram.dtype))
    buffer = Likelihood(summary.family, rows, block_size).only(~accurate).data
    from_rows = buffer.fold(lambda chunk: chunk_noise(chunk, chunk.count, key_data))
    return jnp.where(accurate, normal_with_covariance(gram, key_data), from_rows).T
