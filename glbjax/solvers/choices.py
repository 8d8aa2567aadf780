"""The derivatives of the multinomial-logit loss from the rows, for a block of seeds.

A row is one choice. Its `count` and `total` have an axis of alternatives before that of the rows, and so has `x`.
Alternative 0 is to take none, with the features 0. One that was not on offer has the count 0.
"""

import copy
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from glbjax._backend import arithmetic
from glbjax._backend.batching import materialize
from glbjax.families.base import Family
from glbjax.families.multinomial import Multinomial
from glbjax.solvers.kernels import tensors
from glbjax.solvers.kernels.linalg import Matrices, Scalars, Vectors
from glbjax.solvers.kernels.rows import Chunk, Rows, places
from glbjax.solvers.likelihood import Likelihood

PerAlternative = Float[Array, "seeds alternatives rows"]

_LONG_MOVE = 30.0
"""Up to this move in a score, exp does not overflow."""


def _flat(values: Array) -> Array:
    """With the alternatives and the rows on one axis."""
    return values.reshape(*values.shape[:-2], -1)


def _over(values: PerAlternative) -> Array:
    """The sum over each row's alternatives."""
    return materialize(values).sum(axis=1, keepdims=True)


def _moves(chunk: Chunk, step: Vectors) -> PerAlternative:
    """x·step, and 0 for an alternative that was not on offer."""
    return jnp.where(chunk.count == 0, 0, chunk.scores(step))


def _with_features(chunk: Chunk, x: Array) -> Chunk:
    """A chunk that sums over all the alternatives as over plain rows, which have these features."""
    other = copy.copy(chunk)
    other.x = _flat(x)
    return other


class Predicted(NamedTuple):
    """A chunk's choices, as some theta predicts them."""

    chunk: Chunk
    chances: PerAlternative
    log_weights: PerAlternative
    """The logarithms of the chances, but for a term that a row's alternatives share."""

    @staticmethod
    def of(chunk: Chunk, scores: PerAlternative) -> "Predicted":
        assert isinstance(chunk.family, Multinomial)
        is_none = np.arange(scores.shape[1])[:, None] == 0
        offered = jnp.where(chunk.count == 0, -jnp.inf, scores)
        log_weights = materialize(jnp.where(is_none, jnp.log(chunk.family.outside)[..., None], offered))
        log_weights -= materialize(log_weights.max(axis=1, keepdims=True))
        weights = materialize(jnp.exp(log_weights))
        return Predicted(chunk, materialize(weights / _over(weights)), log_weights)

    @property
    def pulls(self) -> Array:
        """How often each row counts."""
        return self.chunk.count[:, :1]

    def residuals(self) -> PerAlternative:
        """count·chance - total. They sum to 0, which gives that of a nearly certain alternative without cancelling."""
        is_likely = self.chances > 0.5
        others = jnp.where(is_likely, 0, self.pulls * self.chances - self.chunk.total)
        return materialize(jnp.where(is_likely, -_over(others), others))

    def centered(self) -> Chunk:
        """Each alternative's features, less their mean under the chances."""
        mean = (self.chunk.x * self.chances[:, None]).sum(axis=2, keepdims=True)
        return _with_features(self.chunk, materialize(self.chunk.x - materialize(mean)))

    def gradient(self) -> Array:
        return _with_features(self.chunk, self.chunk.x).combination(_flat(self.residuals()))

    def hessian(self) -> Array:
        return self.centered().gram(materialize(_flat(self.pulls * self.chances)))

    def change(self, moves: PerAlternative) -> Array:
        """The change in the loss as the scores move, in a form that does not cancel over a short move."""
        apart = materialize(jnp.where(self.chunk.count == 0, 0, moves - _over(self.chances * moves)))
        short = arithmetic.log1p(_over(self.chances * arithmetic.expm1(jnp.minimum(apart, _LONG_MOVE))))
        long = jax.nn.logsumexp(self.log_weights + apart, axis=1, keepdims=True)
        long += jnp.log(self.chances.max(axis=1, keepdims=True))
        curved = jnp.where(apart.max(axis=1, keepdims=True) <= _LONG_MOVE, short, long)
        return self.chunk.sum(_flat(self.pulls * curved + _over(self.residuals() * moves)))

    def third(self) -> Array:
        """The third derivative of the loss, as a summary keeps it."""
        centered = self.centered()
        return centered.products(centered.x, tensors.pairs_of(centered.x), _flat(self.pulls * self.chances))

    def fourth(self) -> Array:
        """The fourth: the fourth central moment, less the three products of the covariance with itself."""
        centered = self.centered()
        pairs = tensors.pairs_of(centered.x)
        moment = centered.products(pairs, pairs, _flat(self.pulls * self.chances))
        covariance = (pairs.reshape(*pairs.shape[:2], *self.chances.shape[1:]) * self.chances[:, None]).sum(axis=2)
        squares = materialize(centered.products(covariance, covariance, _flat(self.pulls)))
        dim = centered.x.shape[1]
        place = places(dim)
        c, d = np.triu_indices(dim)
        a, b = c[:, None], d[:, None]
        return moment - squares - squares[:, place[a, c], place[b, d]] - squares[:, place[a, d], place[b, c]]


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
            moves = _moves(chunk, move)
            end = Predicted.of(chunk, scores + moves)
            return Predicted.of(chunk, scores).change(moves), end.gradient(), end.hessian()

        return self._sum(terms)

    def change(self, base: Vectors, move: Vectors) -> Scalars:
        return self._sum(lambda chunk: _predicted(chunk, base).change(_moves(chunk, move)))

    def longest_row(self) -> Scalars:
        """A bound on how far apart two alternatives of one row are."""

        def largest_square(chunk: Chunk) -> Array:
            return chunk.max(_flat(jnp.where(chunk.count == 0, 0, chunk.squares())))

        return self.family.spread * jnp.sqrt(self.data.fold(largest_square, largest=True))

    def slope(self, theta: Vectors, step: Vectors) -> Scalars:
        return self._sum(lambda chunk: chunk.sum(_flat(_predicted(chunk, theta).residuals() * _moves(chunk, step))))

    def bend(self, theta: Vectors, step: Vectors) -> Scalars:
        def variance(chunk: Chunk) -> Array:
            predicted = _predicted(chunk, theta)
            moves = _moves(chunk, step)
            apart = moves - _over(predicted.chances * moves)
            return chunk.sum(_flat(predicted.pulls * predicted.chances * apart**2))

        return self._sum(variance)

    def reach(self, theta: Vectors, step: Vectors) -> Scalars:
        """The greatest range of x·step within a row. No curvature changes by more than a factor exp(reach)."""

        def widest(chunk: Chunk) -> Array:
            moves = materialize(_moves(chunk, step))
            return chunk.max(moves.max(axis=1) - moves.min(axis=1))

        return self.data.fold(widest, largest=True)

    felt_reach = reach


def likelihood_of(family: Family, rows: Rows, block_size: int) -> Likelihood:
    """The loss of these rows, which are choices or single arms."""
    kind = ChoiceLikelihood if isinstance(family, Multinomial) else Likelihood
    return kind(family, rows, block_size)
