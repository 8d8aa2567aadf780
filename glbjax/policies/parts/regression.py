"""Ridge regression, kept as running sums."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from glbjax._backend.summation import RunningSum
from glbjax.protocol import Ellipsoid, Gram, Problem, solve
from glbjax.protocol.constants import noise_scale


class Regression(NamedTuple):
    gram: Gram
    moment: RunningSum
    """Σ y·x."""

    @staticmethod
    def empty(dim: int) -> "Regression":
        return Regression(Gram.empty(dim), RunningSum.zeros((dim,)))

    def add(self, x: Array, y: Array, weight: ArrayLike = 1.0) -> "Regression":
        return Regression(self.gram.add(x, weight), self.moment.add(weight * y * x))

    def theta(self, ridge: ArrayLike, shift: ArrayLike = 0.0) -> Array:
        return solve(self.gram.matrix(ridge), self.moment.value + shift)

    def ellipsoid(self, problem: Problem, ridge: ArrayLike | None, delta: float, scale: float) -> Ellipsoid:
        """The set of Abbasi-Yadkori, Pál and Szepesvári (2011), with its radius times `scale`.

        The radius is sigma·√(2·ln(1/delta) + ln det(V/ridge)) + √ridge·S, and the ridge is sigma²/S² by default.
        """
        sigma = noise_scale(problem)
        if ridge is None:
            ridge = (sigma / problem.norm_bound) ** 2
        noise = sigma * jnp.sqrt(self.gram.volume(ridge) - 2 * jnp.log(delta))
        bias = jnp.sqrt(ridge) * problem.norm_bound
        return Ellipsoid(self.theta(ridge), self.gram.matrix(ridge), scale * (noise + bias))
