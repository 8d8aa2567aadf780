"""The derivatives of the multinomial-logit loss from the rows, for a block of seeds."""

import jax.numpy as jnp
from jaxtyping import Array

from glbjax.families.multinomial import Multinomial
from glbjax.solvers.kernels.choices import Predicted, flat, moves_of, row_sums
from glbjax.solvers.kernels.linalg import Matrices, Scalars, Vectors
from glbjax.solvers.kernels.rows import Chunk
from glbjax.solvers.likelihood import Likelihood


def _predicted(chunk: Chunk, theta: Vectors) -> Predicted:
    return Predicted.of(chunk, chunk.scores(theta))


class ChoiceLikelihood(Likelihood):
    """The loss Σ count·ln(outside + Σ exp(x·theta)) - Σ total·x·theta, with the methods of that of single arms."""

    family: Multinomial

    gradient_pass_from = 1

    def gradient(self, theta: Vectors) -> Vectors:
        return self._sum(lambda chunk: _predicted(chunk, theta).gradient())

    def hessian(self, theta: Vectors) -> Matrices:
        return self._sum(lambda chunk: _predicted(chunk, theta).hessian())

    def derivatives(self, theta: Vectors) -> tuple[Vectors, Matrices]:
        def both(chunk: Chunk) -> tuple[Vectors, Matrices]:
            predicted = _predicted(chunk, theta)
            return predicted.gradient(), predicted.hessian()

        return self._sum(both)

    def expansion(self, base: Vectors, move: Vectors) -> tuple[Scalars, Vectors, Matrices]:
        def terms(chunk: Chunk) -> tuple[Scalars, Vectors, Matrices]:
            scores = chunk.scores(base)
            moves = moves_of(chunk, move)
            end = Predicted.of(chunk, scores + moves)
            return Predicted.of(chunk, scores).change(moves), end.gradient(), end.hessian()

        return self._sum(terms)

    def change(self, base: Vectors, move: Vectors) -> Scalars:
        return self._sum(lambda chunk: _predicted(chunk, base).change(moves_of(chunk, move)))

    def longest_row(self) -> Scalars:
        """A bound on how far apart two alternatives of one row are."""

        def largest_square(chunk: Chunk) -> Array:
            return chunk.max(flat(jnp.where(chunk.count == 0, 0, chunk.squares())))

        return self.family.spread * jnp.sqrt(self.data.fold(largest_square, largest=True))

    def slope(self, theta: Vectors, step: Vectors) -> Scalars:
        return self._sum(lambda chunk: chunk.sum(flat(_predicted(chunk, theta).residuals() * moves_of(chunk, step))))

    def bend(self, theta: Vectors, step: Vectors) -> Scalars:
        def variance(chunk: Chunk) -> Array:
            predicted = _predicted(chunk, theta)
            moves = moves_of(chunk, step)
            apart = moves - row_sums(predicted.chances * moves)
            return chunk.sum(flat(predicted.pulls * predicted.chances * apart**2))

        return self._sum(variance)

    def reach(self, theta: Vectors, step: Vectors) -> Scalars:
        """The greatest range of x·step within a row. No curvature changes by more than a factor exp(reach)."""

        def widest(chunk: Chunk) -> Array:
            moves = chunk.ready(moves_of(chunk, step))
            return chunk.max(moves.max(axis=1) - moves.min(axis=1))

        return self.data.fold(widest, largest=True)

    felt_reach = reach
