"""The history where arms do not repeat. Round t costs O(t), and the shapes never change."""

import math

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from glbjax.core.history import AnyProblem, History
from glbjax.core.records import Feedback
from glbjax.solvers.kernels.rows import CHUNK, Rows


class RowBuffer(History):
    """One row for each feedback, with the rows on the last axis so that a pass over them vectorises."""

    x: Float[Array, "dim capacity"]
    count: Float[Array, " capacity"]
    total: Float[Array, " capacity"]
    size: Int[Array, ""]

    @staticmethod
    def empty(dim: int, capacity: int) -> "RowBuffer":
        room = math.ceil(capacity / CHUNK) * CHUNK
        return RowBuffer(jnp.zeros((dim, room)), jnp.zeros(room), jnp.zeros(room), jnp.zeros((), jnp.int32))

    @property
    def capacity(self) -> int:
        return self.count.shape[-1]

    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> "RowBuffer":
        kept = jnp.asarray(weight) != 0
        full = self.size >= self.capacity
        # A write past the end is dropped.
        place = jnp.where(kept, jnp.minimum(self.size, self.capacity - 1), self.capacity)
        # A policy that adds more rows than there is room for makes its fits fail, rather than lose data unseen.
        total = jnp.where(full, jnp.nan, weight * feedback.reward)
        return RowBuffer(
            self.x.at[:, place].set(feedback.arm.features, mode="drop"),
            self.count.at[place].set(weight * feedback.count, mode="drop"),
            self.total.at[place].set(total, mode="drop"),
            self.size + (kept & ~full),
        )

    def rows(self, problem: AnyProblem) -> Rows:
        return Rows(self.x, self.count, self.total, self.size)
