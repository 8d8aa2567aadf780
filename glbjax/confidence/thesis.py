"""The confidence set of Liu (2023), (4.6) to (4.8), and the constants that the thesis's results share."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from glbjax import validation
from glbjax._backend.tracing import on_host
from glbjax.errors import InputError
from glbjax.families.base import Family, check_whole_line, checked_family
from glbjax.solvers.fit import checked_data, fit


def evaluate(method: Any, z: Any) -> np.ndarray:
    """A family's method in float64, on the host."""
    with on_host():
        return np.asarray(method(jnp.asarray(z, float)))


class Standard(NamedTuple):
    """A problem rescaled to the thesis's form, with g = 1 and arms of norm at most 1."""

    dim: int
    bound: float
    """S, the bound on the norm of theta*."""
    curvature: float
    """L, the bound on psi''."""
    concordance: float
    """M, the constant of self-concordance."""
    sigma: float
    """The sub-Gaussian scale of the rescaled rewards."""

    @staticmethod
    def of(family: Family, dim: int, reach: float, sigma: float | None) -> "Standard":
        """The form of a problem. `reach` is the norm bound times the arms' bound; `sigma` is in units of reward."""
        name = type(family).__name__
        dispersion = float(np.asarray(family.dispersion))
        check_whole_line(family, "the thesis's theory")
        if family.dominating_family is not family:
            raise InputError(f"the thesis's theory needs a natural exponential family, which {name} is not")
        if math.isinf(family.self_concordance):
            raise InputError(f"the thesis's theory needs one self-concordance constant for every z, which {name} lacks")
        if sigma is None:
            sigma = family.subgaussian_scale
        if sigma is None:
            raise InputError(
                f"the thesis's theory needs sub-Gaussian rewards, and {name} rewards are not known to be (Poisson's "
                "are not); if they are, give their scale as sigma"
            )
        sigma = validation.real("sigma", sigma, minimum=0, strict=True)
        # Any upper bound on M is valid, and 0 would divide by zero.
        concordance = family.self_concordance
        if concordance == 0:
            concordance = 1.0
        curvature = float(evaluate(family.largest_curvature, reach)) / dispersion
        if dispersion != 1:
            sigma = max(1, sigma / dispersion)
        return Standard(dim, reach, curvature, concordance, sigma)

    @property
    def m(self) -> float:
        """M / log 2."""
        return self.concordance / math.log(2)

    @property
    def padded_bound(self) -> float:
        """S + sigma / 2m, which the ridge and the radius share."""
        return self.bound + self.sigma / (2 * self.m)

    def ridge(self, horizon: Any, delta: float) -> Any:
        """lambda, the ridge that the thesis's (4.9) gives for this horizon."""
        log = np.log(2 / delta * np.sqrt(1 + self.curvature * horizon / self.dim))
        return 2 * self.m * self.sigma * self.dim * log / self.padded_bound

    def radius(self, t: int, ridge: float, delta: float) -> float:
        """gamma, the radius of the set in round t, by the thesis's (4.8)."""
        log = self.dim * (math.log(2) + math.log1p(self.curvature * t / (self.dim * ridge)) / 2) - math.log(delta)
        return math.sqrt(ridge) * self.padded_bound + 2 * self.m * self.sigma / math.sqrt(ridge) * log


@dataclasses.dataclass(frozen=True, eq=False)
class SelfNormalizedSet:
    """{theta : ‖gradient(theta)‖ <= radius}, for the penalised loss, in the norm of its inverse Hessian at theta.

    Attributes:
        center: The penalised fit, of shape (dim,).
        radius: The thesis's gamma.
        ridge: The weight of the penalty, the thesis's lambda.
    """

    center: np.ndarray
    radius: float
    ridge: float
    _family: Family = dataclasses.field(repr=False)
    _x: np.ndarray = dataclasses.field(repr=False)
    _y: np.ndarray = dataclasses.field(repr=False)

    def _distance(self, theta: np.ndarray) -> float:
        """The norm of the gradient at one theta, in the inverse of the Hessian there."""
        z = self._x @ theta
        dispersion = float(np.asarray(self._family.dispersion))
        gradient = (evaluate(self._family.mean, z) - self._y) @ self._x / dispersion + self.ridge * theta
        hessian = self._x.T * evaluate(self._family.curvature, z) @ self._x / dispersion
        values, vectors = np.linalg.eigh(hessian)
        return math.sqrt(((gradient @ vectors) ** 2 / (np.maximum(values, 0) + self.ridge)).sum())

    def contains(self, theta: Any) -> Any:
        """Whether theta is in the set, for one vector or along the last axis of an array."""
        shape = np.shape(theta)
        if shape[-1:] != self.center.shape:
            raise InputError(f"theta must have {len(self.center)} entries along its last axis, got shape {shape}")
        points = validation.array("theta", np.reshape(theta, (-1, shape[-1])), ("row", "feature"))
        distances = np.array([self._distance(point) for point in points])
        inside = (distances <= self.radius).reshape(shape[:-1])
        return inside[()]  # a scalar, if there was one vector


def self_normalized(
    family: Family,
    x: Any,
    y: Any,
    *,
    norm_bound: float,
    delta: float = 0.05,
    ridge: float | None = None,
    arm_bound: float | None = None,
    sigma: float | None = None,
) -> SelfNormalizedSet:
    """The confidence set of Liu (2023), (4.6) to (4.8), for sub-Gaussian rewards.

    If ‖theta*‖ <= norm_bound, and `ridge` and `arm_bound` are fixed in advance, then with probability at least
    1 - delta the sets of all prefixes of the data hold theta*. The thesis weighs by the Hessian at theta*, so each
    candidate is tested with its own. Its proof needs sigma / g >= 1, so a smaller value is raised to that.

    Args:
        family: The reward family.
        x: Features, of shape (rows, dim). There may be no rows.
        y: Rewards, of shape (rows,).
        norm_bound: S, a bound on the norm of theta*.
        delta: The probability of ever missing theta*.
        ridge: lambda; by default the thesis's (4.9) for this number of rows.
        arm_bound: A bound on the rows' norms; by default 1, or the longest row's if that is more.
        sigma: The sub-Gaussian scale of the rewards; by default the family's.

    Returns:
        A set with `.center`, `.radius`, `.ridge` and `.contains(theta)`.
    """
    x, y = checked_data(checked_family(family), x, y)
    norm_bound = validation.real("norm_bound", norm_bound, minimum=0, strict=True)
    delta = validation.probability("delta", delta)
    longest = float(np.linalg.norm(x, axis=1).max(initial=0))
    if arm_bound is None:
        arm_bound = max(1.0, longest)
    else:
        arm_bound = validation.real("arm_bound", arm_bound, minimum=0, strict=True)
    if arm_bound < longest * (1 - 1e-6):
        raise InputError(f"x has a row of norm {longest:g}, above arm_bound={arm_bound:g}")
    form = Standard.of(family, x.shape[1], norm_bound * arm_bound, sigma)
    form = form._replace(sigma=max(1, form.sigma))
    if ridge is None:
        ridge = float(form.ridge(len(y), delta)) * arm_bound**2
    ridge = validation.real("ridge", ridge, minimum=0, strict=True)
    center = fit(family, x, y, ridge=ridge, solver="newton")
    if not center.converged:
        raise ArithmeticError(f"the fit of the centre failed: {center.reason}")
    radius = form.radius(len(y) + 1, ridge / arm_bound**2, delta)
    return SelfNormalizedSet(np.asarray(center.theta), radius, ridge, family, x, y)
