"""The sets that policies keep, for one seed."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax._backend.batching import over_seeds, seed_count
from glbjax.solvers.kernels.linalg import draw_normal, raised, seeds_last, squared_widths
from glbjax.solvers.optimistic import Region, loss_of


@over_seeds
def excess(region: Region, theta: Array) -> Array:
    """The region's loss at theta less that at its centre."""
    seeds = seed_count((region, theta))
    center, theta, _ = seeds_last(region.center, theta, jnp.zeros(seeds))
    return loss_of(region, seeds).change(center, theta - center)


def within_ball(theta: Array, norm_bound: ArrayLike) -> Array:
    # The norm bound is often the norm of theta* itself, so rounding must not put it outside.
    return jnp.linalg.norm(theta) <= norm_bound * (1 + 16 * jnp.finfo(theta.dtype).eps)


class SublevelSet(NamedTuple):
    """{‖theta‖ <= norm_bound : loss(theta) - loss(center) <= threshold}."""

    region: Region

    @property
    def radius(self) -> Array:
        return jnp.sqrt(jnp.maximum(self.region.threshold, 0))

    def contains(self, theta: Array) -> Array:
        return within_ball(theta, self.region.norm_bound) & (excess(self.region, theta) <= self.region.threshold)


class Ellipsoid(NamedTuple):
    """{theta : ‖theta - center‖ <= radius}, in the norm of `matrix`."""

    center: Array
    matrix: Array
    radius: Array

    def widths(self, rows: Array) -> Array:
        """How far x·theta rises above the centre's, for each row."""
        return self.radius * jnp.sqrt(squared_widths(self.matrix, rows))

    def draw(self, key: PRNGKeyArray) -> Array:
        """From N(center, radius²·matrix⁻¹)."""
        return self.center + self.radius * draw_normal(key, raised(self.matrix))

    def contains(self, theta: Array) -> Array:
        move = theta - self.center
        # Along a direction that no arm spans, the matrix holds little but rounding.
        doubt = len(move) * jnp.finfo(move.dtype).eps * (jnp.diag(self.matrix) * move**2).sum()
        return (move[:, None] * self.matrix * move).sum() - doubt <= self.radius**2
