"""What the two policies of Goyal and Sinha (2025) share: the learner of ECOLog's code, and its set for each slot."""

import jax.numpy as jnp
from jaxtyping import Array

from glbjax.protocol import Ellipsoid, Problem, Slate
from glbjax.protocol.constants import Constants

PAPER = "Goyal and Sinha (2025)"


def own_ridge(problem: Problem, ridge: float | None) -> Array:
    """The user's ridge, or the code's lambda of 5."""
    constants = Constants.of(problem)
    return constants.paper_ridge(ridge, 5.0) * constants.unit


def for_each_slot(problem: Problem, whole: Ellipsoid) -> Ellipsoid:
    """A stack of ellipsoids. Each has a slot's part of the centre, and its block of the matrix before any inverting."""
    assert isinstance(problem.action, Slate)
    slots = problem.action.slots
    center = whole.center.reshape(slots, -1)
    blocks = whole.matrix.reshape(*center.shape, *center.shape)
    matrices = jnp.stack([blocks[slot, :, slot] for slot in range(slots)])
    return Ellipsoid(center, matrices, jnp.full(slots, whole.radius))
