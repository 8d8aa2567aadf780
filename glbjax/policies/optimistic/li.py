"""What the two policies of Li, Lu and Zhou (2017) share."""

from jaxtyping import Array, ArrayLike

from glbjax.protocol import Problem
from glbjax.protocol.constants import Constants, noise_scale

PAPER = "Li, Lu and Zhou (2017)"


def small_ridge(problem: Problem, ridge: ArrayLike | None) -> Array:
    """The ridge of V. The paper has none, and without one the fit to separable data does not exist."""
    constants = Constants.of(problem)
    return constants.paper_ridge(ridge, 1e-3) * constants.unit


def noise_times_kappa(problem: Problem) -> Array:
    """sigma·kappa. The paper bounds the curvature within a distance of 1 from theta*."""
    return noise_scale(problem) * Constants.of(problem, margin=1.0).kappa
