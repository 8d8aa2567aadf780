"""The derivatives of a row buffer's loss at one point, the anchor, kept up to date as rows are added.

`Taylor` predicts the loss near the anchor from them. Whenever the buffer has grown by a share, the anchor is moved
to where the fits now are and the derivatives are summed again, so a run reads each row a fixed number of times.

Let k be the summary's order, X the longest arm, u = X·‖move‖ and r = M·u. Along the move no row's score changes by
more than u, so no row's curvature changes by more than a factor exp(r), and the first derivative that is left out is
at most C times that curvature. With H the Hessian at the anchor and b = C·u^(k-1) / (1 - r/k), Taylor's remainder is
then at most b·H/(k-1)! for the Hessian, b·‖move‖_H/k! for the gradient in the norm of H⁻¹, and b·‖move‖²_H/(k+1)!
for the loss.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from glbjax._backend.arithmetic import RunningSum, is_differentiated
from glbjax._backend.batching import over_seeds, seed_count, where
from glbjax.families.base import Family, derivative
from glbjax.families.multinomial import Multinomial
from glbjax.solvers.kernels import tensors
from glbjax.solvers.kernels.choices import Predicted
from glbjax.solvers.kernels.linalg import (
    Dense,
    Matrices,
    Scalars,
    Vectors,
    add_diagonal,
    diagonal,
    dot,
    eigenvalues,
    norm,
    rounding,
    seeds_last,
)
from glbjax.solvers.kernels.rows import Buffer, Chunk, Rows, finished
from glbjax.solvers.likelihood import damped_length

# The fourth derivative has about dim⁴/4 entries, and the third dim³/2.
_FOURTH_UP_TO = 12
_THIRD_UP_TO = 32
_LEAST_GROWTH = 16
"""The fewest rows between two anchors."""


class Summary(NamedTuple):
    """One seed's derivatives of Σ count·psi(x·theta) - total·x·theta at the anchor. They are not divided by g."""

    family: Family
    anchor: Array
    gradient: RunningSum
    hessian: RunningSum
    third: Array | None
    """Of shape (dim, pairs), if it is kept."""
    fourth: Array | None
    """Of shape (pairs, pairs), if it is kept."""
    gram: RunningSum
    """Σ count·x xᵀ."""
    longest: Array
    """The greatest norm of an arm in the buffer."""
    floor: Array
    """A lower bound on the Hessian's eigenvalues."""
    gram_floor: Array
    """The same for the Gram matrix."""
    sound: Array
    """False once a row has had a negative count, which breaks the bounds on the errors, or has been differentiated."""
    due: Array
    """The number of rows at which the anchor is next moved."""

    @staticmethod
    def empty(family: Family, dim: int) -> "Summary":
        pairs = tensors.pair_count(dim)
        curved = family.higher_concordance != 0
        return Summary(
            family=family,
            anchor=jnp.zeros(dim),
            gradient=RunningSum.zeros((dim,)),
            hessian=RunningSum.zeros((dim, dim)),
            third=jnp.zeros((dim, pairs)) if curved and dim <= _THIRD_UP_TO else None,
            fourth=jnp.zeros((pairs, pairs)) if curved and dim <= _FOURTH_UP_TO else None,
            gram=RunningSum.zeros((dim, dim)),
            longest=jnp.zeros(()),
            floor=jnp.zeros(()),
            gram_floor=jnp.zeros(()),
            sound=jnp.ones((), bool),
            due=jnp.full((), _LEAST_GROWTH, jnp.int32),
        )

    def scaled(self, factor: ArrayLike) -> "Summary":
        """That of the rows with their counts and totals multiplied by `factor`. Every sum and floor is linear in it."""
        return self._replace(
            gradient=self.gradient.scaled(factor),
            hessian=self.hessian.scaled(factor),
            third=None if self.third is None else self.third * factor,
            fourth=None if self.fourth is None else self.fourth * factor,
            gram=self.gram.scaled(factor),
            floor=self.floor * factor,
            gram_floor=self.gram_floor * factor,
        )

    @property
    def stays_accurate(self) -> bool:
        """Whether it is of a high enough order to answer nearly every fit of a long run."""
        return self.order == 4 or self.family.higher_concordance == 0

    @property
    def order(self) -> int:
        """The highest derivative that is kept."""
        return 2 + (self.third is not None) + (self.fourth is not None)


def _weights(family: Family, z: Array, count: Array, total: Array) -> tuple[Array, Array, Array, Array]:
    """The first four derivatives of each row's loss in its score."""

    def third(z: Array) -> Array:
        return derivative(family.curvature, z)

    return family.residual(z, count, total), count * family.curvature(z), count * third(z), count * derivative(third, z)


def _for_block(summary: Summary, seeds: int) -> Summary:
    """The summaries, with a copy for each seed of whatever the seeds share."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (seeds, *leaf.shape[1:])), summary)


@over_seeds
def _with_row(summary: Summary, x: Array, count: Array, total: Array) -> Summary:
    """One seed's summary with one more row. A row of zeros leaves it as it is."""
    summary = _for_block(summary, seed_count((summary, x, count, total)))
    if isinstance(summary.family, Multinomial):
        return _with_choice(summary, Rows(x[..., None], count[..., None], total[..., None]))
    z = (x * summary.anchor).sum(axis=1)
    residual, weight, third_weight, fourth_weight = _weights(summary.family, z, count, total)
    outer = x[:, :, None] * x[:, None]
    third = summary.third
    fourth = summary.fourth
    if third is not None:
        pairs = tensors.pairs_of(x)
        third = tensors.with_product(third, x, pairs, third_weight)
        if fourth is not None:
            fourth = tensors.with_product(fourth, pairs, pairs, fourth_weight)
    return summary._replace(
        gradient=summary.gradient.add(residual[:, None] * x),
        hessian=summary.hessian.add(weight[:, None, None] * outer),
        third=third,
        fourth=fourth,
        gram=summary.gram.add(count[:, None, None] * outer),
        longest=jnp.maximum(summary.longest, norm(x.T)),
        sound=summary.sound & (count >= 0),
    )


def _of_choices(summary: Summary, chunk: Chunk, anchor: Vectors) -> tuple[Array, Array, Array | None, Array | None]:
    """A chunk's part of the four derivatives."""
    predicted = Predicted.of(chunk, chunk.scores(anchor))
    third = None if summary.third is None else predicted.third()
    fourth = None if summary.fourth is None else predicted.fourth()
    return predicted.gradient(), predicted.hessian(), third, fourth


def _with_choice(summary: Summary, row: Rows) -> Summary:
    """The summaries of a block with one more choice. They keep no Gram matrix, and `longest` bounds a range."""
    assert isinstance(summary.family, Multinomial)
    seeds = len(summary.anchor)
    row = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (seeds, *leaf.shape[1:])), row)
    sums = finished(_of_choices(summary, Chunk(summary.family, row, jnp.int32(0), None), summary.anchor.T))
    gradient, hessian, third, fourth = jax.tree.map(lambda sums: jnp.moveaxis(sums, -1, 0), sums)
    longest = summary.family.spread * jnp.sqrt((row.x**2).sum(axis=1).max(axis=(1, 2)))
    return summary._replace(
        gradient=summary.gradient.add(gradient),
        hessian=summary.hessian.add(hessian),
        third=None if third is None else summary.third + third,
        fourth=None if fourth is None else summary.fourth + fourth,
        longest=jnp.maximum(summary.longest, longest),
        sound=summary.sound & (row.count >= 0).all(axis=(1, 2)),
    )


def _next_anchor(summary: Summary) -> Array:
    """One damped Newton step towards the fit with a ridge of 1, of shape (dim, seeds). Any anchor would be valid."""
    ridge = summary.family.dispersion
    anchor = summary.anchor.T
    hessian = summary.hessian.value.transpose(1, 2, 0)
    factor = Dense.of(add_diagonal(hessian, ridge + rounding(hessian)))
    step = -factor.backward(factor.forward(summary.gradient.value.T + ridge * anchor))
    reach = summary.family.self_concordance * summary.longest * norm(step)
    moved = anchor + damped_length(reach) * step
    return jnp.where(jnp.isfinite(moved).all(axis=0), moved, 0)


def _floor(matrices: Array) -> Array:
    """A lower bound on the eigenvalues of each seed's matrix. More rows can only raise them."""
    blur = rounding(matrices.transpose(1, 2, 0)).max(axis=0)
    return jnp.maximum(jax.vmap(eigenvalues)(matrices)[:, 0] - blur, 0)


def _summed_again(summary: Summary, buffer: Buffer) -> Summary:
    """The summaries of a block at new anchors, by one pass over the rows."""
    anchor = _next_anchor(summary)

    def terms(chunk: Chunk) -> tuple[Array, Array, Array | None, Array | None]:
        if isinstance(summary.family, Multinomial):
            return _of_choices(summary, chunk, anchor)
        weights = chunk.ready(_weights(chunk.family, chunk.scores(anchor), chunk.count, chunk.total))
        residual, weight, third_weight, fourth_weight = weights
        pairs = tensors.pairs_of(chunk.x)
        third = None if summary.third is None else chunk.products(chunk.x, pairs, third_weight)
        fourth = None if summary.fourth is None else chunk.products(pairs, pairs, fourth_weight)
        return chunk.combination(residual), chunk.gram(weight), third, fourth

    gradient, hessian, third, fourth = jax.tree.map(lambda sums: jnp.moveaxis(sums, -1, 0), buffer.fold(terms))
    # Were it the same in every turn of the loop around this, XLA would find its eigenvalues in every round.
    gram = jnp.where(buffer.sizes[:, None, None] > 0, summary.gram.value, 0)
    # A lower order is accurate only nearer to its anchor.
    growth = buffer.sizes // (4 if summary.stays_accurate else 32)
    return summary._replace(
        anchor=anchor.T,
        gradient=RunningSum(gradient, jnp.zeros_like(gradient)),
        hessian=RunningSum(hessian, jnp.zeros_like(hessian)),
        third=third,
        fourth=fourth,
        floor=_floor(hessian),
        gram_floor=_floor(gram),
        due=buffer.sizes + jnp.maximum(growth, _LEAST_GROWTH),
    )


@over_seeds
def _renewed(summary: Summary, rows: Rows) -> Summary:
    """One seed's summary of these rows, at a new anchor if one is due."""
    assert rows.size is not None
    seeds = seed_count((summary, rows))
    sizes = jnp.broadcast_to(rows.size, (seeds,))

    def renew(old: Summary) -> Summary:
        due = sizes >= old.due
        new = _summed_again(old, Buffer(old.family, rows, sizes).only(due))
        return jax.vmap(where)(due, new, old)

    # It runs at most once. A cond would copy the summaries in every round.
    return lax.while_loop(lambda old: (sizes >= old.due).any(), renew, _for_block(summary, seeds))


def updated(summary: Summary, rows: Rows, row: tuple[Array, Array, Array]) -> Summary:
    """One seed's summary once `row`, which is (x, count, total), has joined the rows."""
    # No derivative passes through a summary, so where one is being taken the rows must be read.
    sound = summary.sound & ~is_differentiated((summary.family, row))
    summary, rows, row = lax.stop_gradient((summary._replace(sound=sound), rows, row))
    return _renewed(_with_row(summary, *row), rows)


_ROUNDING = 4
"""The rounding in a summary's sums and in their products with a move, in units of the machine's epsilon."""


class Errors(NamedTuple):
    """Bounds on how wrong a prediction is. They are infinite or NaN where nothing is known."""

    value: Scalars
    gradient: Scalars
    """In standard errors, which is to say in the norm of the inverse of the true Hessian with its ridge."""
    hessian: Scalars
    """As a share of the true Hessian with its ridge, in any direction."""


class Prediction(NamedTuple):
    """The loss at a point, less that at the anchor, and its derivatives. None of them includes the ridge."""

    value: Scalars
    gradient: Vectors
    hessian: Matrices
    errors: Errors


def suits(summary: Summary | None, family: Family) -> bool:
    """Whether there is a summary, and it was made for this kind of family."""
    return summary is not None and jax.tree.structure(summary.family) == jax.tree.structure(family)  # type: ignore[operator]


def _same_fields(made_for: Family, family: Family) -> ArrayLike:
    """For each seed, whether two families of one kind are equal."""
    same: ArrayLike = True
    for one, other in zip(jax.tree.leaves(made_for), jax.tree.leaves(family), strict=True):
        same &= (one == other).all(axis=tuple(range(1, one.ndim)))
    return same


class Taylor:
    """The summaries of a block, for the loss of `family`. The ridge counts only in how the errors are measured."""

    def __init__(self, summary: Summary, family: Family, ridge: ArrayLike, seeds: int) -> None:
        self.summary = summary
        self.family = family
        self.dispersion = family.dispersion
        arrays = (summary.anchor, summary.gradient.value, summary.hessian.value, summary.longest)
        self.anchor, gradient, hessian, self.longest = seeds_last(*arrays, seeds=seeds)
        self.gradient = gradient / self.dispersion
        self.hessian = hessian / self.dispersion
        self.floor = summary.floor / self.dispersion + ridge
        eps = _ROUNDING * jnp.finfo(gradient.dtype).eps
        self.gradient_rounding = eps * norm(self.gradient)
        self.hessian_rounding = eps * diagonal(self.hessian).sum(axis=0)
        self.sound = summary.sound & _same_fields(summary.family, family) & (self.floor > 0)

    def at(self, theta: Vectors) -> Prediction:
        move = theta - self.anchor
        # Each term is the Hessian's derivative along the move, from the zeroth on.
        terms = [self.hessian]
        if self.summary.third is not None:
            terms.append(tensors.along_once(self.summary.third, move.T) / self.dispersion)
        if self.summary.fourth is not None:
            terms.append(tensors.along_twice(self.summary.fourth, move.T) / self.dispersion)
        pulls = [(term * move).sum(axis=1) for term in terms]

        hessian = sum(term / math.factorial(n) for n, term in enumerate(terms))
        gradient = self.gradient + sum(pull / math.factorial(n + 1) for n, pull in enumerate(pulls))
        mean_slope = self.gradient + sum(pull / math.factorial(n + 2) for n, pull in enumerate(pulls))
        # The bounds say nothing of a derivative that is taken through the prediction.
        length = jnp.where(is_differentiated(theta), jnp.nan, norm(move))
        errors = self._errors(length, jnp.abs(dot(move, pulls[0])))
        return Prediction(dot(mean_slope, move), gradient, jnp.asarray(hessian), errors)

    def _errors(self, length: Scalars, bend: Scalars) -> Errors:
        """The errors after a move of this length, where `bend` is ‖move‖²_H."""
        assert self.family.higher_concordance is not None
        order = self.summary.order
        farthest = self.longest * length
        reach = self.family.self_concordance * farthest
        remainder = self.family.higher_concordance * farthest ** (order - 1) / (1 - reach / order)
        remainder = jnp.where(self.sound & (reach < order), remainder, jnp.nan)
        slope_rounding = self.gradient_rounding + self.hessian_rounding * length

        value = remainder * bend / math.factorial(order + 1) + slope_rounding * length
        gradient = remainder * jnp.sqrt(bend) / math.factorial(order) + slope_rounding / jnp.sqrt(self.floor)
        hessian = remainder / math.factorial(order - 1) + self.hessian_rounding / self.floor
        # The true Hessian is at least exp(-reach) times the anchor's.
        return Errors(value, gradient * jnp.exp(reach / 2), hessian * jnp.exp(reach))
