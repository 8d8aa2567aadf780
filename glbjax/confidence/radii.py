"""The thresholds beta² of the likelihood-ratio set, in units of loss. docs/explanation/confidence.md derives them."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from glbjax.families.base import Family
from glbjax.families.bernoulli import Bernoulli

RADII = ("lipschitz", "curvature", "mixing")


def lipschitz_term(
    family: Family, norm_bound: ArrayLike, arm_bound: ArrayLike, x: Array, count: Array, total: Array
) -> Array:
    """A bound, over the ball, on the norm of the gradient of one row's loss. `x` has shape (dim,)."""
    if isinstance(family, Bernoulli):
        return count * arm_bound * (1 + norm_bound * arm_bound / 2)
    length = jnp.linalg.norm(x)
    ends = family.residual(jnp.array([-1, 1]) * norm_bound * length, count, total)
    return length * jnp.abs(ends).max() / family.dispersion


def lipschitz_threshold(lipschitz: Array, dim: int, norm_bound: ArrayLike, delta: ArrayLike) -> Array:
    """The radius of Lee, Yun and Jun (2024), given the sum of `lipschitz_term` over the data."""
    return -jnp.log(delta) + dim * (1 + jnp.log(jnp.maximum(1, lipschitz * 2 * norm_bound / dim)))


def curvature_terms(family: Family, center: Array, x: Array, count: Array, total: Array) -> tuple[Array, Array, Array]:
    """One row's parts of -g·gradient·center, center·V·center and the trace of V, where V = Σ count·x xᵀ.

    `center` and `x` have shape (dim,), and the three results are scalars.
    """
    z = (x * center).sum()
    pull = -family.residual(z, count, total) * z
    spread = count * z**2
    trace = count * (x**2).sum()
    return pull, spread, trace


def curvature_threshold(
    family: Family, sums: tuple[Array, ...], dim: int, norm_bound: ArrayLike, arm_bound: ArrayLike, delta: ArrayLike
) -> Array:
    """This project's radius, given the sums of `curvature_terms` over the data.

    It is log(1/delta) - dim·log(c) + c·a + c²·q/2, at the c in (0, 1] that makes it least.
    """
    pull, spread, trace = (value / family.dispersion for value in sums)
    a = jnp.maximum(pull, 0)
    curvature = family.largest_curvature(jnp.asarray(norm_bound * arm_bound))
    q = curvature * (spread + trace * norm_bound**2 / (dim + 2))
    c = jnp.minimum(1, 2 * dim / (a + jnp.hypot(a, 2 * jnp.sqrt(q * dim))))
    return -jnp.log(delta) - dim * jnp.log(c) + c * a + c * (c * q) / 2
