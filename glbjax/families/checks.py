"""Refuses what is not a sound family, or does not suit a use."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from glbjax._backend.precision import on_host
from glbjax.errors import InputError
from glbjax.families.base import Family, derivative
from glbjax.validation import is_traced


class _Grid(NamedTuple):
    """A family's own formulas on a grid of z, and what autodiff makes of them."""

    z: Float[Array, " points"]
    values: Float[Array, "3 points"]
    """`log_partition`, `mean` and `curvature`."""
    slopes: Float[Array, "3 points"]
    """The derivative of each."""


@jax.jit
def _derivatives_on_a_grid(family: Family) -> _Grid:
    z = -jnp.geomspace(1e-3, 10, 201) if family.half_line else jnp.linspace(-10, 10, 201)
    methods = (family.log_partition, family.mean, family.curvature)
    values = jnp.stack([method(z) for method in methods])
    slopes = jnp.stack([derivative(method, z) for method in methods])
    return _Grid(z, values, slopes)


def _check_definition(family: Family) -> None:
    """Refuses a user's family that the solvers would get wrong."""
    name = type(family).__name__
    with on_host():
        z, values, slopes = jax.device_get(_derivatives_on_a_grid(family))
    psi, _, second = values
    _, _, third = slopes
    bad = ~np.isfinite([psi, second, third]).all(axis=0) | ((second <= 0) & (np.abs(z) <= 1))
    if bad.any():
        advice = "" if family.half_line else "; if it is defined for z < 0 only, set half_line = True"
        raise InputError(f"{name}'s log_partition is not smooth and strictly convex at z = {z[bad.argmax()]:g}{advice}")
    # Autodiff may be wrong at a kink in a formula, such as that of abs at 0, so a few points may differ.
    for method, stated, slope in zip(("mean", "curvature"), values[1:], slopes, strict=False):
        if np.isclose(stated, slope, rtol=1e-4, atol=1e-8).mean() < 0.9:
            raise InputError(
                f"{name}'s {method} does not follow from its log_partition. A family with a log_partition of its own "
                "should extend gb.protocol.Family, not another family"
            )
    clear = second > 1e-9 * second.max()  # elsewhere autodiff may have cancelled
    needed = np.abs(third[clear] / second[clear]).max()
    if not family.half_line and needed > family.self_concordance * (1 + 1e-4) + 1e-9:
        raise InputError(
            f"{name} has |psi'''| up to {needed:.4g} times psi'' on [-10, 10], but its self_concordance is "
            f"{family.self_concordance:g}; set that class attribute to a bound that holds for every z"
        )
    if not family.half_line:
        _check_flatness(family, z[clear], values[:, clear])
    if family.can_be_summarised:
        _check_higher_concordance(family, z[clear], second[clear])


@jax.jit
def _higher_derivatives(family: Family, z: Array) -> Array:
    """The third, fourth and fifth derivatives of psi."""
    methods = [family.curvature]
    for _ in range(3):
        methods.append(functools.partial(derivative, methods[-1]))
    return jnp.stack([method(z) for method in methods[1:]])


def _check_higher_concordance(family: Family, z: np.ndarray, curvature: np.ndarray) -> None:
    with on_host():
        ratios = np.asarray(_higher_derivatives(family, z)) / curvature
        beside = np.asarray(_higher_derivatives(family, z + 1e-7)) / curvature
    jumps = ~np.isclose(ratios, beside, rtol=1e-3, atol=1e-3).all(axis=0)
    if jumps.any():
        raise InputError(
            f"{type(family).__name__} has a higher_concordance, but the derivatives of its curvature jump at z = "
            f"{z[jumps.argmax()]:.3g}; write its formulas without abs or where, or set higher_concordance to None"
        )
    needed = np.abs(ratios).max()
    assert family.higher_concordance is not None
    if not needed <= family.higher_concordance * (1 + 1e-4) + 1e-9:
        raise InputError(
            f"{type(family).__name__} has a third, fourth or fifth derivative of up to {needed:.4g} times psi'' on "
            f"[-10, 10], but its higher_concordance is {family.higher_concordance:g}; set that class attribute to a "
            "bound that holds for every z, or to None"
        )


def _check_flatness(family: Family, z: np.ndarray, values: np.ndarray) -> None:
    """Tries the inequality that defines it on each pair of points."""
    if type(family).flatness is Family.flatness:
        return
    psi, mean, curvature = values[:, :, None]
    move = z - z[:, None]
    bounds = np.maximum(np.abs(z), np.abs(z[:, None]))
    with on_host():
        flatness = np.asarray(jax.vmap(family.flatness)(jnp.asarray(bounds.ravel()))).reshape(bounds.shape)
    least_rise = mean * move + curvature * move**2 / (2 * flatness)
    too_flat = psi.T - psi < least_rise - 1e-9 * (1 + np.abs(psi) + np.abs(psi.T))
    if too_flat.any():
        raise InputError(
            f"{type(family).__name__}'s flatness is too small at a bound of {bounds[too_flat].min():.3g}; "
            "raise it, or leave it at its default"
        )


def checked_family(family: Any) -> Family:
    """`family`, if it is one. A user's own has its formulas checked too, unless its fields are traced."""
    if not isinstance(family, Family):
        raise InputError(f"family must be a family object such as gb.families.Bernoulli(), got {family!r}")
    built_in = type(family).__module__.startswith("glbjax.")
    if not built_in and not is_traced(family):
        _check_definition(family)
    return family


def check_whole_line(family: Family, subject: str) -> None:
    """Refuses a family that is not defined on a whole ball of parameters."""
    if family.half_line:
        raise InputError(
            f"{subject} needs the family to be defined for every theta within the norm bound, but "
            f"{type(family).__name__} needs x·theta < 0, which no ball around 0 ensures"
        )
