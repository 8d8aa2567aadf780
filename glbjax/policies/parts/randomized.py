"""What the randomized policies share."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax.policies.fitted import FittedPolicy
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.kernels.linalg import draw_normal


class RandomizedPolicy(FittedPolicy):
    """A fitted policy whose noise has a `scale`."""

    scale: float

    def __init__(
        self, *, scale: float = 1.0, ridge: float = 1.0, warmup: int | None = None, warmup_design: str = "g-optimal"
    ) -> None:
        super().__init__(ridge=ridge, warmup=warmup, warmup_design=warmup_design)
        self.scale = validation.real("scale", scale, minimum=0)


def laplace_noise(key: PRNGKeyArray, estimate: Estimate, hessian: Array) -> Array:
    """A draw from N(0, hessian⁻¹). After a failed fit, which is counted, the Hessian is not trusted: there is none."""
    return jnp.where(estimate.converged, draw_normal(key, hessian), 0)
