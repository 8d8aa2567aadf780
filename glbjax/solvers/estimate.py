"""What a solve returns."""

import enum
from dataclasses import KW_ONLY

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float


class Status(enum.IntEnum):
    """Why a solve stopped."""

    CONVERGED = 0
    ITERATION_LIMIT = 1
    SINGULAR = 2
    NOT_FINITE = 3
    NO_DOMAIN = 4


_REASONS = {
    Status.CONVERGED: "converged",
    Status.ITERATION_LIMIT: "no minimiser was found within the iteration limit: without a ridge or a norm bound, "
    "separable data have none",
    Status.SINGULAR: "there is no unique minimiser at this precision: the data are separable or the features are "
    "collinear; a ridge or a norm bound gives one",
    Status.NOT_FINITE: "the data or the loss were not finite",
    Status.NO_DOMAIN: "this family needs x·theta < 0 on every row, and no such theta was found; an intercept gives one",
}


class Estimate(eqx.Module):
    """The result of one solve. The simulator counts those that a policy keeps in its state.

    Attributes:
        theta: The minimiser, or the last finite iterate if the solve failed.
        status: 0 if the solve converged; `reason` puts the other codes into words.
        steps: The number of iterations.
        counted: Set by the loop once it has counted this solve.
    """

    _: KW_ONLY
    theta: Float[Array, " dim"]
    status: ArrayLike = 0
    steps: ArrayLike = 0
    counted: ArrayLike = False

    def __repr__(self) -> str:
        return f"Estimate(theta={self.theta}, converged={self.converged}, steps={self.steps})"

    @staticmethod
    def zeros(dim: int) -> "Estimate":
        """The estimate to start from, before any fit."""
        zero = jnp.zeros((), jnp.int32)
        return Estimate(theta=jnp.zeros(dim), status=zero, steps=zero, counted=jnp.ones((), bool))

    @property
    def converged(self) -> ArrayLike:
        """Whether the solve found the minimiser."""
        return self.status == int(Status.CONVERGED)

    @property
    def reason(self) -> str:
        """Why the solve stopped. It needs the status of one solve, outside `jit`."""
        return _REASONS[Status(int(self.status))]  # type: ignore[arg-type]
