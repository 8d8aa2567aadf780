"""The terms of the multinomial-logit loss in one chunk of a buffer.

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
from glbjax.families.multinomial import Multinomial
from glbjax.solvers.kernels import tensors
from glbjax.solvers.kernels.linalg import Vectors
from glbjax.solvers.kernels.rows import Chunk, places

PerAlternative = Float[Array, "seeds alternatives rows"]

_LONG_MOVE = 30.0
"""Up to this move in a score, exp does not overflow."""


def flat(values: Array) -> Array:
    """With the alternatives and the rows on one axis."""
    return values.reshape(*values.shape[:-2], -1)


def row_sums(values: PerAlternative) -> Array:
    """The sum over each row's alternatives."""
    return materialize(values).sum(axis=1, keepdims=True)


def moves_of(chunk: Chunk, step: Vectors) -> PerAlternative:
    """x·step, and 0 for an alternative that was not on offer."""
    return jnp.where(chunk.count == 0, 0, chunk.scores(step))


def _with_features(chunk: Chunk, x: Array) -> Chunk:
    """A chunk that sums over all the alternatives as over plain rows, which have these features."""
    other = copy.copy(chunk)
    other.x = flat(x)
    return other


class Predicted(NamedTuple):
    """A chunk's choices, as some theta predicts them."""

    chunk: Chunk
    chances: PerAlternative
    log_weights: PerAlternative
    """The logarithms of the probabilities, but for a term that a row's alternatives share."""

    @staticmethod
    def of(chunk: Chunk, scores: PerAlternative) -> "Predicted":
        assert isinstance(chunk.family, Multinomial)
        is_none = np.arange(scores.shape[1])[:, None] == 0
        offered = jnp.where(chunk.count == 0, -jnp.inf, scores)
        log_weights = materialize(jnp.where(is_none, jnp.log(chunk.family.outside)[..., None], offered))
        log_weights -= materialize(log_weights.max(axis=1, keepdims=True))
        weights = materialize(jnp.exp(log_weights))
        return Predicted(chunk, materialize(weights / row_sums(weights)), log_weights)

    @property
    def pulls(self) -> Array:
        """How often each row counts."""
        return self.chunk.count[:, :1]

    def residuals(self) -> PerAlternative:
        """count·probability - total. They sum to 0, which gives a nearly certain alternative's without cancelling."""
        is_likely = self.chances > 0.5
        others = jnp.where(is_likely, 0, self.pulls * self.chances - self.chunk.total)
        return materialize(jnp.where(is_likely, -row_sums(others), others))

    def centered(self) -> Chunk:
        """Each alternative's features, less their mean under the probabilities."""
        mean = (self.chunk.x * self.chances[:, None]).sum(axis=2, keepdims=True)
        return _with_features(self.chunk, materialize(self.chunk.x - materialize(mean)))

    def gradient(self) -> Array:
        return _with_features(self.chunk, self.chunk.x).combination(flat(self.residuals()))

    def hessian(self) -> Array:
        return self.centered().gram(materialize(flat(self.pulls * self.chances)))

    def change(self, moves: PerAlternative) -> Array:
        """The change in the loss as the scores move, in a form that does not cancel over a short move."""
        apart = materialize(jnp.where(self.chunk.count == 0, 0, moves - row_sums(self.chances * moves)))
        short = arithmetic.log1p(row_sums(self.chances * arithmetic.expm1(jnp.minimum(apart, _LONG_MOVE))))
        long = jax.nn.logsumexp(self.log_weights + apart, axis=1, keepdims=True)
        long += jnp.log(self.chances.max(axis=1, keepdims=True))
        curved = jnp.where(apart.max(axis=1, keepdims=True) <= _LONG_MOVE, short, long)
        return self.chunk.sum(flat(self.pulls * curved + row_sums(self.residuals() * moves)))

    def third(self) -> Array:
        """The third derivative of the loss, as a summary keeps it."""
        centered = self.centered()
        return centered.products(centered.x, tensors.pairs_of(centered.x), flat(self.pulls * self.chances))

    def fourth(self) -> Array:
        """The fourth: the fourth central moment, less the three products of the covariance with itself."""
        centered = self.centered()
        pairs = tensors.pairs_of(centered.x)
        moment = centered.products(pairs, pairs, flat(self.pulls * self.chances))
        covariance = (pairs.reshape(*pairs.shape[:2], *self.chances.shape[1:]) * self.chances[:, None]).sum(axis=2)
        squares = materialize(centered.products(covariance, covariance, flat(self.pulls)))
        dim = centered.x.shape[1]
        place = places(dim)
        c, d = np.triu_indices(dim)
        a, b = c[:, None], d[:, None]
        return moment - squares - squares[:, place[a, c], place[b, d]] - squares[:, place[a, d], place[b, c]]
