"""The derivatives of a row buffer's loss at one point, the anchor, kept up to date as rows are added.

`taylor.py` predicts the loss near the anchor from them. Whenever the buffer has grown by a share, the anchor is moved
to where the fits now are and the derivatives are summed again, so a run reads each row a fixed number of times.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike

from glbjax._backend.batching import over_seeds, seed_count
from glbjax._backend.derivatives import is_differentiated
from glbjax._backend.summation import RunningSum
from glbjax.families.base import Family, derivative
from glbjax.solvers.kernels import tensors
from glbjax.solvers.kernels.chunks import Buffer, Chunk
from glbjax.solvers.kernels.factors import Dense
from glbjax.solvers.kernels.layout import norm
from glbjax.solvers.kernels.linalg import add_diagonal, rounding
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.kernels.spectrum import eigenvalues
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
        return jax.vmap(optax.tree.where)(due, new, old)

    # It runs at most once. A cond would copy the summaries in every round.
    return lax.while_loop(lambda old: (sizes >= old.due).any(), renew, _for_block(summary, seeds))


def updated(summary: Summary, rows: Rows, row: tuple[Array, Array, Array]) -> Summary:
    """One seed's summary once `row`, which is (x, count, total), has joined the rows."""
    # No derivative passes through a summary, so where one is being taken the rows must be read.
    sound = summary.sound & ~is_differentiated((summary.family, row))
    summary, rows, row = lax.stop_gradient((summary._replace(sound=sound), rows, row))
    return _renewed(_with_row(summary, *row), rows)
