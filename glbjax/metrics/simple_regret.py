"""What it would cost to stop exploring now."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array

from glbjax.core.metric import Metric, Step


class SimpleRegret(Metric):
    """The best mean on offer, less that of the arm which is best under the policy's estimate.

    Ties are broken at random. It is NaN for a policy that keeps no estimate.
    """

    prefers: ClassVar[str | None] = "least"

    def measure(self, total: None, step: Step) -> Array:
        recommended = step.arms.best(step.estimate, step.key)
        return jnp.where(recommended.valid, step.regret_of(recommended), jnp.nan)
