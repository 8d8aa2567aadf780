"""How often each arm was pulled."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array

from glbjax.protocol import Metric, Problem, Step


class Pulls(Metric):
    """The pulls of each arm so far, along the dimension `arm`.

    Where the arms change, it counts the pulls of each row of the set. It is NaN on the unit ball.
    """

    axes: ClassVar[tuple[str, ...]] = ("arm",)
    within_jump: ClassVar[str] = "linear"

    def init(self, problem: Problem) -> Array:
        return jnp.zeros((), int)

    def update(self, total: Array, step: Step) -> Array:
        pulled = jnp.arange(len(step.arms.rows)) == step.arm.index
        return total + jnp.where(pulled, step.count.astype(int), 0)
