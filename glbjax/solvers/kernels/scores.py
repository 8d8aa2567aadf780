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


def _coarsened(scores: Array) -> Array:
    """The scores, rounded to drop the last seventh of their bits."""
    info = jnp.finfo(scores.dtype)
    unit = 2 ** (info.nmant // 7)
    bits = lax.bitcast_convert_type(scores, jnp.dtype(f"int{info.bits}"))
    return lax.bitcast_convert_type((bits + unit // 2) & -unit, scores.dtype)


@over_seeds
def ranking(scores: Array, lots: Array, places: Array) -> Array:
    """The indices of one seed's greatest scores, from the greatest down: one for each entry of `places`, or -1.

    Of scores that are equal but for rounding, the one with the greater lot is first. A negative lot leaves its score
    out, and a NaN counts as the least. Each score in turn is inserted among the leaders, which vectorises.
    """
    scores = _coarsened(jnp.where(jnp.isnan(scores) | (lots < 0), -jnp.inf, scores))
    numbers = jnp.broadcast_to(jnp.arange(scores.shape[1], dtype=scores.dtype), scores.shape)
    entrants = materialize(jnp.stack(jnp.broadcast_arrays(scores, lots, numbers)).transpose(2, 0, 1))

    def insert(leaders: Array, entrant: Array) -> tuple[Array, None]:
        """Both have a score, a lot and an index on the first axis. The leaders begin with one that nothing beats."""
        beats = (entrant[0] > leaders[0]) | ((entrant[0] == leaders[0]) & (entrant[1] > leaders[1]))
        moved = jnp.where(beats[:-1], leaders[:, :-1], entrant[:, None])
        return jnp.concatenate([leaders[:, :1], jnp.where(beats[1:], moved, leaders[:, 1:])], axis=1), None

    nobody = jnp.array([-jnp.inf, -0.5, -1], scores.dtype)[:, None, None]
    first = jnp.broadcast_to(nobody, (3, places.shape[1] + 1, len(scores))).at[:, 0].set(jnp.inf)
    return lax.scan(insert, first, entrants)[0][2, 1:].astype(jnp.int32).T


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
