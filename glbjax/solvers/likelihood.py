"""The derivatives of the loss from the rows, for a block of seeds."""

import copy
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from glbjax._backend import machine
from glbjax._backend.batching import materialize
from glbjax.families.base import Family
from glbjax.solvers.kernels.linalg import Matrices, Scalars, Vectors
from glbjax.solvers.kernels.rows import ArmRows, Buffer, Chunk, Rows

T = TypeVar("T")
Part = ArmRows | Chunk
"""The rows that one pass reads at a time: a whole table, or a chunk of a buffer."""


def damped_length(reach: Scalars) -> Scalars:
    """The share of a Newton step that self-concordance guarantees to lower the loss, given the step's reach."""
    return jnp.where(reach <= 1, 1, jnp.log1p(reach) / reach)


class Likelihood:
    """The loss Σ (count·psi(x·theta) - total·x·theta) / g. Each method is one pass over the rows."""

    gradient_pass_from = 9
    """With fewer features a Hessian adds little to a pass, so a pass for the gradient alone is not worth compiling."""

    def __init__(self, family: Family, rows: Rows, block_size: int) -> None:
        self.family = family
        self.data: ArmRows | Buffer
        if rows.size is None and not machine.in_thread():
            self.data = ArmRows(family, rows, block_size)
        else:
            # A kernel's thread reads a table as it does a buffer, a row at a time.
            size = np.int32(rows.count.shape[-1]) if rows.size is None else rows.size
            self.data = Buffer(family, rows, jnp.broadcast_to(size, (block_size,)))

    def only(self, wanted: Array) -> "Likelihood":
        """The same loss for the wanted seeds. The others may be skipped, so their results mean nothing."""
        other = copy.copy(self)
        other.data = self.data.only(wanted)
        return other

    def _sum(self, fn: Callable[[Any], T]) -> T:
        """The sum of `fn` over the parts, divided by g."""
        return jax.tree.map(lambda value: value / self.family.dispersion, self.data.fold(fn))

    def gradient(self, theta: Vectors) -> Vectors:
        """Σ (count·psi'(x·theta) - total)·x / g."""
        return self._sum(lambda part: part.combination(part.ready(_residuals(part, theta))))

    def hessian(self, theta: Vectors) -> Matrices:
        """Σ count·psi''(x·theta)·x xᵀ / g."""
        return self._sum(lambda part: part.gram(part.ready(_weights(part, theta))))

    def derivatives(self, theta: Vectors) -> tuple[Vectors, Matrices]:
        """The gradient and the Hessian, in one pass."""

        def both(part: Part) -> tuple[Vectors, Matrices]:
            residuals, weights = _slopes(part, _natural(part, theta))
            return part.combination(residuals), part.gram(weights)

        return self._sum(both)

    def expansion(self, base: Vectors, move: Vectors) -> tuple[Scalars, Vectors, Matrices]:
        """The loss at base + move less that at base, and the gradient and the Hessian there, in one pass."""

        def terms(part: Part) -> tuple[Scalars, Vectors, Matrices]:
            z = _natural(part, base)
            shift = _move(part, move)
            residuals, weights = _slopes(part, z + shift)
            return part.sum(_changes(part, z, shift)), part.combination(residuals), part.gram(weights)

        return self._sum(terms)

    def change(self, base: Vectors, move: Vectors) -> Scalars:
        """The loss at base + move less that at base."""
        return self._sum(lambda part: part.sum(_changes(part, _natural(part, base), _move(part, move))))

    def longest_row(self) -> Scalars:
        """The greatest norm of an arm that has been pulled."""

        def largest_square(part: Part) -> Array:
            return part.max(jnp.where(part.count == 0, 0, part.squares()))

        return jnp.sqrt(self.data.fold(largest_square, largest=True))

    def slope(self, theta: Vectors, step: Vectors) -> Scalars:
        """The derivative along `step`."""
        return self._sum(lambda part: part.sum(_residuals(part, theta) * part.scores(step)))

    def bend(self, theta: Vectors, step: Vectors) -> Scalars:
        """The second derivative along `step`."""
        return self._sum(lambda part: part.sum(_weights(part, theta) * part.scores(step) ** 2))

    def reach(self, theta: Vectors, step: Vectors) -> Scalars:
        """M·max |x·step|: along the step, no row's curvature changes by more than a factor exp(reach).

        On a half-line each row has its own M, of at least 2/|z|, and the factor is 1/(1 - reach/2)². So a step
        whose reach is below 2 stays in the domain.
        """
        if self.family.half_line:

            def local(part: Part) -> Array:
                z = _natural(part, theta)
                concordance = jnp.maximum(part.family.concordance(z), -2 / z)
                return part.max(concordance * jnp.abs(_move(part, step)))

            return self.data.fold(local, largest=True)
        if self.family.self_concordance == 0:
            return jnp.zeros_like(step[0])
        if math.isinf(self.family.self_concordance):

            def within_step(part: Part) -> Array:
                z = _natural(part, theta)
                move = _move(part, step)
                farther_end = jnp.maximum(jnp.abs(z), jnp.abs(z + move))
                return part.max(jnp.abs(move) * part.family.concordance_within(farther_end))

            return self.data.fold(within_step, largest=True)
        farthest = self.data.fold(lambda part: part.max(jnp.abs(_move(part, step))), largest=True)
        return self.family.self_concordance * farthest

    def felt_reach(self, theta: Vectors, step: Vectors) -> Scalars:
        """`reach`, with less weight on rows that lie far out on a flat tail. It guarantees nothing."""
        if not 0 < self.family.self_concordance < math.inf:
            return self.reach(theta, step)
        low, high = self.family.curved_range

        def felt(part: Part) -> Array:
            z = _natural(part, theta)
            move = _move(part, step)
            beyond = z - jnp.clip(z, low, high)
            # A damped step moves a row by up to about 8 times the divisor, so it stops near the curved part.
            return part.max(jnp.where(beyond * move > 0, 0, jnp.abs(move) / (1 + jnp.abs(beyond) / 8)))

        return self.family.self_concordance * self.data.fold(felt, largest=True)


def _natural(part: Part, theta: Vectors) -> Array:
    """z = x·theta for each row."""
    # An arm that was never pulled may have a score whose mean overflows, and 0·inf would be NaN.
    return jnp.where(part.count == 0, part.family.plain_point, part.scores(theta))


def _move(part: Part, step: Vectors) -> Array:
    """x·step for each row, and 0 for an arm that was never pulled."""
    return jnp.where(part.count == 0, 0, part.scores(step))


def _residuals(part: Part, theta: Vectors) -> Array:
    """count·psi'(z) - total for each row."""
    return part.family.residual(_natural(part, theta), part.count, part.total)


def _weights(part: Part, theta: Vectors) -> Array:
    """count·psi''(z) for each row."""
    return part.count * part.family.curvature(_natural(part, theta))


def _slopes(part: Part, z: Array) -> tuple[Array, Array]:
    """The residuals and the weights at these scores, which may share their work, ready to be summed."""
    return part.ready(part.family.fused_slopes(z, part.count, part.total, materialize))


def _changes(part: Part, z: Array, move: Array) -> Array:
    """The change in count·psi(z) - total·z for each row, as its score goes from z to z + move."""
    return part.family.fused_loss_change(z, move, part.count, part.total, materialize)
