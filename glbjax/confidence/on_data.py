"""`gb.confidence.likelihood_ratio`: the set on the user's own data, in float64."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from glbjax import validation
from glbjax._backend.compiling import program
from glbjax.confidence import radii
from glbjax.core.sets import SublevelSet
from glbjax.errors import InputError
from glbjax.families.base import Family
from glbjax.families.checks import check_whole_line, checked_family
from glbjax.solvers.fit import checked_data, fit, padded_rows
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.optimistic import Region, all_indices

_BATCH_ENTRIES = 2**22


@functools.partial(program, static_argnames="radius")
def _threshold(
    family: Family, rows: Rows, center: Array, bounds: tuple[float, float], delta: float, radius: str
) -> Array:
    def total(term: Callable[..., Any]) -> Any:
        return jax.tree.map(lambda terms: terms.sum(), jax.vmap(term)(rows.x.T, rows.count, rows.total))

    if radius == "lipschitz":
        lipschitz = total(functools.partial(radii.lipschitz_term, family, *bounds))
        return radii.lipschitz_threshold(lipschitz, len(center), bounds[0], delta)
    sums = total(functools.partial(radii.curvature_terms, family, center))
    return radii.curvature_threshold(family, sums, len(center), *bounds, delta)


@program
def _contains(region: Region, points: Array) -> Array:
    return jax.vmap(SublevelSet(region).contains)(points)


@program
def _farthest(region: Region, arms: Array) -> tuple[Array, Array, Any]:
    found = jax.vmap(lambda arm: all_indices(region, arm[None]))(arms)
    return found.upper[:, 0], found.estimate.theta, found.estimate.converged


@dataclasses.dataclass(frozen=True, eq=False)
class LikelihoodRatioSet:
    """{‖theta‖ <= norm_bound : loss(theta) - loss(center) <= threshold}.

    Attributes:
        center: A minimiser of the loss over the ball.
        threshold: beta², in units of loss.
        norm_bound: S.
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
        batch = int(np.clip(_BATCH_ENTRIES // self._rows.x.size, 1, 32))
        padded = np.pad(flat, ((0, -len(flat) % batch), (0, 0)))
        with jax.enable_x64(True), jax.core.eval_context():
            region: Any = jax.device_put((self._family, self._rows, self.center, self.threshold, self.norm_bound))
            parts = [jax.device_get(compiled(Region(*region), part)) for part in padded.reshape(-1, batch, shape[-1])]

        def joined(*pieces: np.ndarray) -> Any:
            return np.concatenate(pieces)[: len(flat)].reshape(shape[:-1] + pieces[0].shape[1:])[()]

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
        return self._farthest(arms)[0]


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
        delta: The chance of ever missing theta*.
        radius: "lipschitz", the paper's, or "curvature", an extension that is as valid and usually smaller.
        threshold: A value of beta² to use instead. It voids the guarantee.

    Returns:
        A set with `.center`, `.threshold`, `.contains(theta)` and `.upper(arms)`.
    """
    check_whole_line(checked_family(family), "the likelihood-ratio set")
    family = family.dominating_family
    x, y = checked_data(family, x, y)
    norm_bound = validation.real("norm_bound", norm_bound, minimum=0, strict=True)
    delta, radius = validation.probability("delta", delta), validation.choice("radius", radius, radii.RADII)
    if threshold is not None:
        threshold = validation.real("threshold", threshold, minimum=0, strict=True)
    center, rows = fit(family, x, y, norm_bound=norm_bound, solver="newton"), padded_rows(x, y)
    if not center.converged:
        raise ArithmeticError(f"the fit of the centre failed: {center.reason}")
    if threshold is None:
        longest = float(np.linalg.norm(x, axis=1).max(initial=0))
        with jax.enable_x64(True), jax.core.eval_context():
            threshold = float(_threshold(family, rows, center.theta, (norm_bound, longest), delta, radius))
        if not np.isfinite(threshold):
            raise InputError(
                f"norm_bound={norm_bound:g} and a row of norm {longest:g} allow x·theta = {norm_bound * longest:g}, "
                f"at which the {type(family).__name__} mean overflows; rescale x or lower norm_bound"
            )
    return LikelihoodRatioSet(np.asarray(center.theta), threshold, norm_bound, family, rows)
