"""The families' formulas, for NumPy arrays."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from glbjax.families.base import Family


def _on_host(formula: Callable[..., Array]) -> Callable[..., np.ndarray]:
    """A formula in a family and some arrays, compiled, for NumPy arrays in float64."""
    compiled = jax.jit(formula)

    @functools.wraps(formula)
    def evaluate(family: Family, *arrays: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            return np.array(compiled(family, *(np.asarray(array, float) for array in arrays)))

    return evaluate


@_on_host
def mean_at(family: Family, z: Array) -> Array:
    return family.mean(z)


@_on_host
def variance_at(family: Family, mean: Array) -> Array:
    """The variance of a reward with this mean. It is never 0, so that one can divide by it."""
    return jnp.fmax(family.variance(family.inverse_mean(mean)), 1e-100)


@_on_host
def unit_deviances(family: Family, observed: Array, mean: Array) -> Array:
    """Twice the loss of one trial under `mean`, less its loss under the observed mean itself."""
    # A mean at the end of its range, such as no click at all, has an infinite z. The loss has stopped changing by 50.
    best = jnp.nan_to_num(family.inverse_mean(observed), posinf=50, neginf=-50)
    z = jnp.nan_to_num(family.inverse_mean(mean), posinf=50, neginf=-50)
    return 2 * family.loss_change(best, z - best, jnp.ones_like(z), observed)


@_on_host
def loss_terms(family: Family, z: Array, trials: Array, reward: Array) -> Array:
    """Each row's loss, and its first two derivatives in z, stacked."""
    loss = trials * family.log_partition(z) - reward * z
    return jnp.stack([loss, family.residual(z, trials, reward), trials * family.curvature(z)])


@_on_host
def natural_at(family: Family, mean: Array) -> Array:
    return family.inverse_mean(mean)
