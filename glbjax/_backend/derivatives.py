"""Tells code whether `jax.grad` or `jax.jvp` is being taken through it."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array


@jax.custom_jvp
def _marker(tree: Any) -> Array:
    return jnp.zeros(())


@_marker.defjvp
def _marker_under_differentiation(trees: tuple[Any], tangents: tuple[Any]) -> tuple[Array, Array]:
    return jnp.ones(()), jnp.zeros(())


def is_differentiated(tree: Any) -> Array:
    """Whether a derivative is being taken of any of these arrays."""
    return _marker(tree) == 1
