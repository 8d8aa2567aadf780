"""How far the estimate is from the truth."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array

from glbjax.protocol import Metric, Step


class EstimationError(Metric):
    """‖estimate - theta*‖, for the estimate that the round's choice was based on.

    It is NaN for a policy that keeps no estimate, and in an environment that has no theta*.
    """

    prefers: ClassVar[str | None] = "least"

    def measure(self, total: None, step: Step) -> Array:
        return jnp.linalg.norm(step.estimate - step.theta)
