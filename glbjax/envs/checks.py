"""The checks that the built-in environments share. A value that is being traced passes unchecked."""

import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np

from glbjax import validation
from glbjax.protocol import Family, InputError
from glbjax.validation import is_traced

_EDGE = 1e-6


def norm_of(vector: Any) -> Any:
    """The norm of a vector, as a Python float unless it is being traced."""
    if is_traced(vector):
        return jnp.linalg.norm(jnp.asarray(vector))
    return float(np.linalg.norm(vector))


def checked_theta(dim: int, theta: Any, theta_norm: float | None) -> tuple[np.ndarray | None, float]:
    """theta* if it is given, and its norm."""
    if (theta is None) == (theta_norm is None):
        raise InputError("give exactly one of theta and theta_norm (which draws a direction for each seed)")
    if theta is None:
        return None, validation.real("theta_norm", theta_norm, minimum=0)
    theta = validation.array("theta", theta, ("feature",))
    if len(theta) != dim:
        raise InputError(f"theta has {len(theta)} entries, but dim is {dim}")
    return theta, norm_of(theta)


def checked_norm_bound(norm_bound: float | None, true_norm: float) -> float:
    """The bound that policies are told: the true norm, unless the user gives one."""
    if norm_bound is None:
        return true_norm
    norm_bound = validation.real("norm_bound", norm_bound, minimum=0, strict=True)
    if not is_traced((norm_bound, true_norm)) and norm_bound < true_norm * (1 - 1e-6):
        warnings.warn(
            f"norm_bound={norm_bound:g} is below the norm of theta*, {true_norm:g}: policies that rely on it lose "
            "their guarantees",
            stacklevel=2,
        )
    return norm_bound


def check_natural(family: Family, largest: Any, subject: str) -> None:
    """Refuses a natural parameter at which the family cannot be sampled."""
    if is_traced(largest):
        return
    largest = float(largest)
    if family.half_line and not largest <= -_EDGE:
        raise InputError(
            f"{subject} x·theta = {largest:g}, but {type(family).__name__} rewards need a negative x·theta, of at most "
            f"{-_EDGE:g}; a negative intercept can ensure that"
        )
    if not largest <= family.largest_natural:
        raise InputError(
            f"{subject} x·theta = {largest:g}, but {type(family).__name__} rewards can be drawn only up to "
            f"x·theta = {family.largest_natural:g}; rescale the arms or theta"
        )
