"""`gb.confidence.likelihood_ratio`: the set on the user's own data, in float64."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from glbjax import validation
from glbjax._backend.compiling import program
from glbjax._backend.tracing import afresh, on_host
from glbjax.confidence import radii
from glbjax.confidence.radii import Forecaster
from glbjax.errors import InputError
from glbjax.families.base import Family, check_whole_line, checked_family, revision
from glbjax.protocol.sets import SublevelSet
from glbjax.solvers.fit import checked_data, fit, padded_rows
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.optimistic import Region, all_indices

_BATCH_ENTRIES = 2**22
"""The most entries of the data, counted once for each vector, that one batch of vectors may work on."""
_LARGEST_BATCH = 32
_LEAST_THRESHOLD = 1e-4
"""The search of a set needs it to have an interior."""


@program
def _threshold(
    family: Family, rows: Rows, center: Array, norm_bound: float, arm_bound: float, delta: float, radius: str
) -> Array:
    """beta² for these data, by the rule that `radius` names."""

    def sum_over_rows(term: Callable[..., Any]) -> Any:
        terms = jax.vmap(term)(rows.x.T, rows.count, rows.total)
        return jax.tree.map(jnp.sum, terms)

    dim = len(center)
    if radius == "lipschitz":
        lipschitz = sum_over_rows(functools.partial(radii.lipschitz_term, family, norm_bound, arm_bound))
        return radii.lipschitz_threshold(lipschitz, dim, norm_bound, delta)
    if radius == "mixing":

        def add_row(forecaster: Forecaster, row: tuple[Array, Array, Array]) -> tuple[Forecaster, None]:
            return forecaster.add(family, norm_bound, center, *row), None

        forecaster, _ = jax.lax.scan(add_row, Forecaster.start(dim), (rows.x.T, rows.count, rows.total))
        return jnp.maximum(forecaster.threshold(delta), _LEAST_THRESHOLD)
    sums = sum_over_rows(functools.partial(radii.curvature_terms, family, center))
    return radii.curvature_threshold(family, sums, dim, norm_bound, arm_bound, delta)


@program
def _contains(region: Region, points: Array) -> Array:
    """Whether each point is in the region, from shape (points, dim) to (points,)."""
    return jax.vmap(SublevelSet(region).contains)(points)


@program
def _farthest(region: Region, arms: Array) -> tuple[Array, Array, Any]:
    """For arms of shape (arms, dim): each one's index, the theta that has it, and whether its solve converged."""
    found = jax.vmap(lambda arm: all_indices(region, arm[None]))(arms)
    return found.upper[:, 0], found.estimate.theta, found.estimate.converged


@dataclasses.dataclass(frozen=True, eq=False)
class LikelihoodRatioSet:
    """{‖theta‖ <= norm_bound : loss(theta) - loss(center) <= threshold}.

    Attributes:
        center: A minimiser of the loss over the ball, of shape (dim,).
        threshold: beta², in units of loss.
        norm_bound: S, the radius of the ball.
    """

    center: np.ndarray
    threshold: float
    norm_bound: float
    _family: Family = dataclasses.field(repr=False)
    _rows: Rows = dataclasses.field(repr=False)

    def _map(self, compiled: Any, name: str, vectors: Any) -> Any:
        """Runs a program on vectors along the last axis, in batches of one size, which bounds the memory."""
        shape = np.shape(vectors)
        if shape[-1:] != self.center.shape:
            raise InputError(f"{name} must have {len(self.center)} entries along its last axis, got shape {shape}")
        flat = validation.array(name, np.reshape(vectors, (-1, shape[-1])), ("row", "feature"))
        batch_size = int(np.clip(_BATCH_ENTRIES // self._rows.x.size, 1, _LARGEST_BATCH))
        padded = np.pad(flat, ((0, -len(flat) % batch_size), (0, 0)))
        batches = padded.reshape(-1, batch_size, shape[-1])
        fields: Any = (self._family, self._rows, self.center, self.threshold, self.norm_bound)
        with on_host(), afresh(revision(self._family)):
            region = jax.device_put(Region(*fields))
            parts = [jax.device_get(compiled(region, batch)) for batch in batches]

        def joined(*pieces: np.ndarray) -> Any:
            results = np.concatenate(pieces)[: len(flat)]
            results = results.reshape(shape[:-1] + results.shape[1:])
            return results[()]  # a scalar, if there was one vector

        return jax.tree.map(joined, *parts)

    def contains(self, theta: Any) -> Any:
        """Whether theta is in the set, for one vector or along the last axis of an array."""
        return self._map(_contains, "theta", theta)

    def _farthest(self, arms: Any) -> tuple[Any, np.ndarray]:
        """The greatest x·theta for each arm, and the theta that has it."""
        upper, points, converged = self._map(_farthest, "arms", arms)
        if not np.all(converged):
            raise ArithmeticError(
                f"the solve did not converge for arm {np.argmin(converged)}; a smaller norm_bound may help"
            )
        return upper, points

    def upper(self, arms: Any) -> Any:
        """The greatest x·theta over the set, for one arm or along the last axis. The least is `-upper(-x)`."""
        upper, _ = self._farthest(arms)
        return upper


def likelihood_ratio(
    family: Family,
    x: Any,
    y: Any,
    *,
    norm_bound: float,
    delta: float = 0.05,
    radius: str = "lipschitz",
    threshold: float | None = None,
) -> LikelihoodRatioSet:
    """The likelihood-ratio confidence set of Lee, Yun and Jun (2024).

    If the rewards follow the family and ‖theta*‖ <= norm_bound, then with probability at least 1 - delta the sets of
    all prefixes of the data hold theta*, even if each row was chosen from the earlier rewards.

    Args:
        family: The reward family.
        x: Features, of shape (rows, dim), of any norm. There may be no rows.
        y: Rewards, of shape (rows,).
        norm_bound: S, a bound on the norm of theta*.
        delta: The probability of ever missing theta*.
        radius: "lipschitz", the paper's; or "curvature" or "mixing", which are as valid and usually much smaller.
            "mixing" needs the rows in the order in which they were observed.
        threshold: A value of beta² to use instead. It voids the guarantee.

    Returns:
        A set. Its `center` has shape (dim,), `threshold` is beta², and `norm_bound` is S. `contains(theta)` says
        whether it holds theta, and `upper(arms)` gives the greatest x·theta over it. Both take one vector of shape
        (dim,), or an array of shape (n, dim) for n answers.
    """
    check_whole_line(checked_family(family), "the likelihood-ratio set")
    family = family.dominating_family
    x, y = checked_data(family, x, y)
    norm_bound = validation.real("norm_bound", norm_bound, minimum=0, strict=True)
    delta = validation.probability("delta", delta)
    radius = validation.choice("radius", radius, radii.RADII)
    if threshold is not None:
        threshold = validation.real("threshold", threshold, minimum=0, strict=True)
    center = fit(family, x, y, norm_bound=norm_bound, solver="newton")
    rows = padded_rows(x, y)
    if not center.converged:
        raise ArithmeticError(f"the fit of the centre failed: {center.reason}")
    if threshold is None:
        longest = float(np.linalg.norm(x, axis=1).max(initial=0))
        with on_host(), afresh(revision(family)):
            threshold = float(_threshold(family, rows, center.theta, norm_bound, longest, delta, radius=radius))
        if not np.isfinite(threshold):
            raise InputError(
                f"norm_bound={norm_bound:g} and a row of norm {longest:g} allow x·theta = {norm_bound * longest:g}, "
                f"at which the {type(family).__name__} mean overflows; rescale x or lower norm_bound"
            )
    return LikelihoodRatioSet(np.asarray(center.theta), threshold, norm_bound, family, rows)
