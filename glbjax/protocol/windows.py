"""Histories that hold only the latest feedbacks, in a ring."""

import dataclasses
import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from glbjax.protocol.history import AnyProblem, History
from glbjax.protocol.records import Feedback
from glbjax.solvers.kernels.rows import CHUNK, Rows


class RowWindow(History):
    """A row for each of the last `size` feedbacks. It has no summary, since rows leave it."""

    x: Float[Array, "dim room"]
    count: Float[Array, " room"]
    total: Float[Array, " room"]
    added: Int[Array, ""]
    size: int = eqx.field(static=True)

    @staticmethod
    def empty(dim: int, size: int) -> "RowWindow":
        room = math.ceil(size / CHUNK) * CHUNK
        return RowWindow(jnp.zeros((dim, room)), jnp.zeros(room), jnp.zeros(room), jnp.zeros((), jnp.int32), size)

    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> "RowWindow":
        kept = jnp.asarray(weight) != 0
        place = jnp.where(kept, self.added % self.size, len(self.count))  # a write past the end is dropped
        return RowWindow(
            self.x.at[:, place].set(feedback.arm.features, mode="drop"),
            self.count.at[place].set(weight * feedback.count, mode="drop"),
            self.total.at[place].set(weight * feedback.reward, mode="drop"),
            self.added + kept,
            self.size,
        )

    def rows(self, problem: AnyProblem) -> Rows:
        return Rows(self.x, self.count, self.total, jnp.minimum(self.added, self.size))


class CountWindow(History):
    """The pulls and reward sums of each fixed arm. The oldest feedback is taken out as a new one enters."""

    counts: History
    held: Int[Array, " arms"]
    """How many of the feedbacks are each arm's. At 0 its sums are only rounding."""
    index: Int[Array, " size"]
    amounts: Float[Array, "size 2"]
    """The count and the reward of each feedback, times its weight."""
    added: Int[Array, ""]

    @staticmethod
    def empty(counts: History, n_arms: int, size: int) -> "CountWindow":
        nothing = jnp.zeros((), jnp.int32)
        return CountWindow(
            counts, jnp.zeros(n_arms, jnp.int32), jnp.zeros(size, jnp.int32), jnp.zeros((size, 2)), nothing
        )

    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> "CountWindow":
        kept = jnp.asarray(weight) != 0
        size = len(self.index)
        place = self.added % size
        leaves = kept & (self.added >= size)
        count, reward = self.amounts[place]
        arm = dataclasses.replace(feedback.arm, index=self.index[place])
        oldest = dataclasses.replace(feedback, arm=arm, count=count, reward=reward)

        place = jnp.where(kept, place, size)  # a write past the end is dropped
        return CountWindow(
            counts=self.counts.add(oldest, jnp.where(leaves, -1.0, 0.0)).add(feedback, weight),
            held=self.held.at[arm.index].add(-leaves.astype(jnp.int32)).at[feedback.arm.index].add(kept),
            index=self.index.at[place].set(jnp.asarray(feedback.arm.index, jnp.int32), mode="drop"),
            amounts=self.amounts.at[place].set(weight * jnp.stack([feedback.count, feedback.reward]), mode="drop"),
            added=self.added + kept,
        )

    def rows(self, problem: AnyProblem) -> Rows:
        rows = self.counts.rows(problem)
        is_held = self.held > 0
        return rows._replace(count=jnp.where(is_held, rows.count, 0), total=jnp.where(is_held, rows.total, 0))
