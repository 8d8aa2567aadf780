"""The two kinds of confidence set, for one seed. Both have `radius`, `contains`, `upper` and `best`."""

import dataclasses
import functools
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from glbjax._backend.batching import over_seeds, seed_count
from glbjax._backend.compiling import stays_compiled
from glbjax._backend.tracing import tolerance
from glbjax.protocol.arms import Arm, ArmSet
from glbjax.protocol.matrices import widths
from glbjax.solvers.kernels.linalg import draw_normal, raised, seeds_last
from glbjax.solvers.optimistic import Contest, Region, all_indices, best_indices, loss_of


@over_seeds
def _excess(region: Region, theta: Array) -> Array:
    seeds = seed_count((region, theta))
    center, theta = seeds_last(region.center, theta, seeds=seeds)
    return loss_of(region, seeds).change(center, theta - center)


@over_seeds
def _is_low_enough(region: Region, theta: Array) -> Array:
    seeds = seed_count((region, theta))
    center, theta = seeds_last(region.center, theta, seeds=seeds)
    return loss_of(region, seeds).rises_at_most(center, theta - center, region.threshold)


def within_ball(theta: Array, norm_bound: ArrayLike) -> Array:
    """Whether ‖theta‖ <= norm_bound. That is often the norm of theta* itself, so rounding must not put it outside.

    The rounding is that of float32 in either precision, since theta* is drawn in it, and a bound may have six digits.
    """
    return jnp.linalg.norm(theta) <= norm_bound * (1 + 16 * float(jnp.finfo(jnp.float32).eps))


class SublevelSet(NamedTuple):
    """{‖theta‖ <= norm_bound : loss(theta) - loss(center) <= threshold}, as `history.sublevel_set` gives it.

    If the set is empty, or narrower than a fit can place its centre, `upper` and `best` go by the centre alone.
    """

    region: Region

    @property
    def center(self) -> Float[Array, " dim"]:
        return self.region.center

    @property
    def radius(self) -> Array:
        """The square root of the threshold."""
        return jnp.sqrt(jnp.maximum(self.region.threshold, 0))

    def excess(self, theta: Float[Array, " dim"]) -> Array:
        """loss(theta) - loss(center), computed so that the two do not cancel."""
        return _excess(self.region, theta)

    def contains(self, theta: Float[Array, " dim"]) -> Array:
        """Whether theta is in the set."""
        theta = jnp.asarray(theta, float)
        return within_ball(theta, self.region.norm_bound) & _is_low_enough(self.region, theta)

    @stays_compiled
    def upper(self, rows: Float[Array, "arms dim"]) -> Float[Array, " arms"]:
        """The greatest x·theta over the set, for each row. It is NaN if the solve failed."""
        return self._upper(jnp.asarray(rows, float))

    def _upper(self, rows: Array, contest: Contest | None = None) -> Array:
        """Given a contest, a row that does not matter gets only an upper bound that shows it."""
        found = all_indices(self._searched(), jnp.atleast_2d(rows), contest)
        bounds = jnp.where(found.estimate.converged & self._centered(), found.upper, jnp.nan)
        return jnp.where(self._narrow(), rows @ self.center, bounds.reshape(rows.shape[:-1]))

    @stays_compiled
    def best(self, arms: ArmSet, key: PRNGKeyArray) -> Arm:
        """The arm with the greatest `upper`. It is much faster, since it stops once the other arms are ruled out."""
        if not arms.finite:
            arm = arms.optimistic(functools.partial(self._upper, contest=arms.contest), key)
            return dataclasses.replace(arm, solved=arm.valid)
        rows = arms.rows
        if arms.restricted:  # an arm that is not on offer must not rule out one that is, so one that is stands in
            rows = jnp.where(arms.available[:, None], rows, rows[arms.available.argmax()])
        found = best_indices(self._searched(), rows)
        # The contenders are the best up to the solver's tolerance, and so are tied.
        scores = jnp.where(found.estimate.converged, found.contenders, found.lower)
        scores = jnp.where(self._narrow(), rows @ self.center, scores)
        return dataclasses.replace(arms.argmax(scores, key), solved=found.estimate.converged & self._centered())

    def _narrow(self) -> Array:
        return self.region.threshold <= max(tolerance(self.center.dtype) ** 2 / 10, 1e-6)

    def _centered(self) -> Array:
        """The search starts from the centre, and so needs it within the norm bound."""
        return jnp.linalg.norm(self.center) <= self.region.norm_bound * (1 + 1e-4)

    def _searched(self) -> Region:
        """The region, with a threshold that the search can work with even where its answer is not used."""
        return self.region._replace(threshold=jnp.where(self._narrow(), 1, self.region.threshold))


class Ellipsoid(NamedTuple):
    """{theta : (theta - center)·matrix·(theta - center) <= radius²}.

    Attributes:
        center: A vector, of shape (dim,).
        matrix: A positive definite matrix, of shape (dim, dim).
        radius: A number.
    """

    center: Array
    matrix: Array
    radius: ArrayLike

    def widths(self, rows: Float[Array, "arms dim"]) -> Float[Array, " arms"]:
        """How far x·theta rises above the centre's, for each row."""
        return widths(self.matrix, rows) * self.radius

    @stays_compiled
    def upper(self, rows: Float[Array, "arms dim"]) -> Float[Array, " arms"]:
        """The greatest x·theta over the set, for each row."""
        return rows @ self.center + self.widths(rows)

    @stays_compiled
    def best(self, arms: ArmSet, key: PRNGKeyArray) -> Arm:
        """The arm with the greatest `upper`."""
        return arms.optimistic(self.upper, key)

    def draw(self, key: PRNGKeyArray) -> Float[Array, " dim"]:
        """A draw from N(center, radius²·matrix⁻¹)."""
        return self.center + self.radius * draw_normal(key, raised(jnp.asarray(self.matrix, float)))

    def contains(self, theta: Float[Array, " dim"]) -> Array:
        """Whether theta is in the set."""
        move = jnp.asarray(theta, float) - self.center
        # Along a direction that no arm spans, the matrix holds little but rounding.
        doubt = len(move) * jnp.finfo(move.dtype).eps * (jnp.diag(self.matrix) * move**2).sum()
        return (move[:, None] * self.matrix * move).sum() - doubt <= self.radius**2
