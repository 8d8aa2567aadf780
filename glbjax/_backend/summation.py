"""A running sum that does not drift. Plain float32 adds 0.01 a million times and gets 9865."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike


class RunningSum(NamedTuple):
    """Kahan's compensated sum."""

    value: Array
    excess: Array

    @staticmethod
    def zeros(shape: tuple[int, ...] = ()) -> "RunningSum":
        return RunningSum(jnp.zeros(shape), jnp.zeros(shape))

    def scaled(self, factor: ArrayLike) -> "RunningSum":
        return RunningSum(self.value * factor, self.excess * factor)

    def add(self, term: Array) -> "RunningSum":
        corrected = term - self.excess
        value = self.value + corrected
        return RunningSum(value, (value - self.value) - corrected)
