"""Pukelsheim's efficient rounding of a design."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from glbjax import validation
from glbjax._backend.compiling import program
from glbjax._backend.precision import on_host
from glbjax.errors import InputError
from glbjax.validation import is_traced


def allocate(weights: Any, n: Any) -> Any:
    """Splits `n` pulls among the arms of positive weight.

    With p such arms and n >= p, arm i gets at least (n - p + 1)·weights[i] pulls. So the widths exceed the design's
    by at most a factor 1 + eps once n >= (p - 1)(1 + eps)/eps. With n < p the pulls may not span the arms.

    Args:
        weights: Non-negative weights, of shape (arms,). They are scaled to sum to 1.
        n: The number of pulls.

    Returns:
        Counts that sum to `n`, as a NumPy array. Under `jit` or `vmap` they are a JAX array, and all zero if the
        weights are NaN.
    """
    if is_traced((weights, n)):
        return round_design(jnp.asarray(weights, float), n)
    weights = validation.array("weights", weights, ("arm",))
    if weights.min() < 0 or weights.max() == 0:
        raise InputError(f"weights must be non-negative and not all zero, but the least is {weights.min():g}")
    n = validation.integer("n", n, minimum=0)
    with on_host():
        return np.array(_compiled_rounding(weights, n))


@jax.jit
def round_design(weights: Float[Array, " arms"], n: ArrayLike) -> Int[Array, " arms"]:
    """`allocate` without its checks: the pulls of each arm, which sum to `n`."""
    weights = weights / weights.sum()
    total = jnp.maximum(jnp.asarray(n, int), 0)
    support = weights > 0
    rounded_up = jnp.ceil((total - support.sum() / 2) * weights)
    counts = jnp.where(support, jnp.maximum(rounded_up, 0), 0).astype(int)

    def unfinished(counts: Array) -> Array:
        return (counts.sum() != total) & support.any()

    def adjust(counts: Array) -> Array:
        """Adds one pull if there are too few, and otherwise removes one."""
        short = counts.sum() < total
        need = jnp.where(support, counts / weights, jnp.inf)
        spare = jnp.where(counts > 0, (counts - 1) / weights, -jnp.inf)
        # Among ties the heaviest arm is raised and the lightest lowered.
        raised = jnp.where(need == need.min(), weights, -jnp.inf).argmax()
        lowered = jnp.where(spare == spare.max(), weights, jnp.inf).argmin()
        return counts.at[jnp.where(short, raised, lowered)].add(jnp.where(short, 1, -1))

    return lax.while_loop(unfinished, adjust, counts)


_compiled_rounding = program(round_design)
