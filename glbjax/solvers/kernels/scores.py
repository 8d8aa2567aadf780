"""The scores of a finite set of arms, and the greatest of them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax._backend.batching import materialize, over_seeds
from glbjax.solvers.kernels.linalg import UNROLL_LIMIT


class Leaders(NamedTuple):
    """The greatest of one seed's scores."""

    tied: Array
    """Which scores are the greatest, of shape (arms,)."""
    number: Array
    """How many are."""
    last: Array
    """The index of the last of them."""
    valid: Array
    """Whether there was a score, and none was NaN."""


def ties(scores: Array, top: Array) -> Array:
    """Which scores equal `top` but for rounding, which would otherwise favour some of the equal arms."""
    return (scores == top) | (top - scores < 2 * jnp.finfo(scores.dtype).eps * jnp.abs(top))


@over_seeds
def linear_scores(rows: Array, theta: Array) -> Array:
    """x·theta for each of one seed's rows."""
    if len(rows) == 1 and theta.shape[1] <= UNROLL_LIMIT:
        return (rows[0, ..., None] * materialize(theta.T)).sum(axis=1).T
    return jnp.matvec(rows, theta)


@over_seeds
def ranking(scores: Array, among: Array, places: Array) -> tuple[Array, Array]:
    """The indices of one seed's greatest scores among some, from the greatest down, and whether they are clear.

    There is one for each entry of `places`, and -1 once none is left. They are not clear if any ties with another
    score, or if a score is NaN or infinite.
    """
    scores = materialize(jnp.where(among, scores, -jnp.inf).T)
    size = places.shape[1]

    def next_below(last: Array, _: None) -> tuple[Array, Array]:
        found = jnp.where(scores < last, scores, -jnp.inf).max(axis=0)
        return found, found

    tops = lax.scan(next_below, jnp.full_like(scores[0], jnp.inf), length=size + 1)[1]
    is_filled = tops[:size] > -jnp.inf
    numbers = jnp.arange(len(scores), dtype=scores.dtype)[:, None, None]
    index = jnp.where(scores[:, None] == tops[:size], numbers, 0).sum(axis=0)
    not_behind = (among.T & ~(scores < tops[size - 1])).sum(axis=0, dtype=jnp.int32)
    is_clear = (not_behind == is_filled.sum(axis=0)) & ~(is_filled & ties(tops[1:], tops[:size])).any(axis=0)
    return jnp.where(is_filled, index, -1).astype(jnp.int32).T, is_clear


@over_seeds
def leaders(scores: Array, available: Array | None) -> Leaders:
    """The greatest of one seed's scores, among those that are available. A NaN counts as the least."""
    scores = materialize(scores.T)
    if available is not None:
        scores = jnp.where(available.T, scores, -jnp.inf)
    missing = jnp.isnan(scores)
    scores = jnp.where(missing, -jnp.inf, scores)
    tied = ties(scores, scores.max(axis=0))
    valid = ~missing.any(axis=0)
    if available is not None:
        tied &= available.T
        valid &= tied.any(axis=0)
    indices = jnp.arange(len(scores), dtype=jnp.int32)[:, None]
    last = jnp.where(tied, indices, 0).max(axis=0)
    return Leaders(tied.T, tied.sum(axis=0, dtype=jnp.int32), last, valid)
