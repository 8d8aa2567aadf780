"""The history where arms do not repeat. Round t costs O(t), and the shapes never change."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from glbjax.core.history import History
from glbjax.solvers.kernels.rows import CHUNK, Rows

if TYPE_CHECKING:
    from glbjax.core.records import Feedback, Problem


class RowBuffer(History):
    """One row for each feedback, with the rows on the last axis so that a pass over them vectorises."""

    x: Float[Array, "dim capacity"]
    count: Float[Array, " capacity"]
    total: Float[Array, " capacity"]
    size: Int[Array, ""]

    @staticmethod
    def empty(dim: int, capacity: int) -> RowBuffer:
        room = -(-capacity // CHUNK) * CHUNK
        return RowBuffer(jnp.zeros((dim, room)), jnp.zeros(room), jnp.zeros(room), jnp.zeros((), jnp.int32))

    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> RowBuffer:
        room = len(self.count)
        kept, full = jnp.asarray(weight) != 0, self.size >= room
        place = jnp.where(kept, jnp.minimum(self.size, room - 1), room)
        # A policy that adds more rows than there is room for makes its fits fail, rather than lose data unseen.
        total = jnp.where(full, jnp.nan, weight * feedback.reward)
        return RowBuffer(
            self.x.at[:, place].set(feedback.arm.features, mode="drop"),
            self.count.at[place].set(weight * feedback.count, mode="drop"),
            self.total.at[place].set(total, mode="drop"),
            self.size + (kept & ~full),
        )

    def _rows(self, problem: Problem) -> Rows:
        return Rows(self.x, self.count, self.total, self.size)
