"""A log as an environment.

A choice stands until the log next shows that item. Each such row enters the estimate with the weight 1/propensity.
It is also handed to the policy with the chance (least propensity)/propensity, which ends the round. So a round ends at
each row with one chance, whatever was chosen, and the policy learns as it would have live.
"""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax._backend import keys
from glbjax.core.arms import Arm, ArmSet, FiniteArms
from glbjax.core.environment import Environment, Instance
from glbjax.core.records import Feedback, Observation, Problem
from glbjax.families import samplers
from glbjax.families.base import Family


class Cursor(NamedTuple):
    row: Array
    """The rows that are used up."""
    rounds: Array
    sums: Array
    """Over the matching rows: w, w·r, w², w²·r and w²·r², with the weight w and the reward r."""


class Log(Environment):
    """The rows are sorted by item, and then by time. It needs float64."""

    arms: np.ndarray
    family: Family
    norm_bound: float
    order: np.ndarray
    """item·rows + row, which one search can look up."""
    reward: np.ndarray
    kept: np.ndarray
    """(least propensity)/propensity."""
    rank: int = eqx.field(static=True)

    def instance(self, key: PRNGKeyArray) -> Instance:
        return _Replay(self, key)


class _Replay(Instance):
    log: Log
    key: PRNGKeyArray

    def problem(self, horizon: int) -> Problem:
        arms = FiniteArms(self.log.arms)
        return Problem(
            family=self.log.family,
            dim=arms.rows.shape[1],
            horizon=horizon,
            norm_bound=self.log.norm_bound,
            arm_bound=jnp.linalg.norm(arms.rows, axis=1).max(),
            arms=arms,
            rank=self.log.rank,
        )

    def init(self, key: PRNGKeyArray) -> Cursor:
        return Cursor(jnp.zeros((), int), jnp.zeros((), int), jnp.zeros(5))

    def theta(self, state: Cursor, t: Array) -> Array:
        return jnp.full(self.log.arms.shape[1], jnp.nan)

    def arms(self, state: Cursor, t: Array, key: PRNGKeyArray) -> ArmSet:
        return FiniteArms(self.log.arms)

    def _round(self, state: Cursor, item: ArrayLike) -> tuple[Cursor, Array]:
        """The cursor after a round, and its reward. Once the log has run out, nothing is counted."""
        order, rewards, kept = map(jnp.asarray, (self.log.order, self.log.reward, self.log.kept))
        rows = len(order)
        base = jnp.asarray(item, int) * rows

        def look(carry: tuple[Array, Cursor, Array]) -> tuple[Array, Cursor, Array]:
            place, cursor, _ = carry
            found = (place < rows) & (order[place] < base + rows)
            w, r = kept[place], rewards[place]
            taken = found & (samplers.uniform(keys.for_round(self.key, place), ()) < w)
            sums = cursor.sums + found * jnp.stack([w, w * r, w**2, w**2 * r, (w * r) ** 2])
            row = jnp.where(found, order[place] - base + 1, rows)
            return place + 1, Cursor(row, cursor.rounds + taken, sums), taken | ~found

        first = jnp.searchsorted(order, base + state.row), state, jnp.zeros((), bool)
        place, cursor, _ = lax.while_loop(lambda carry: ~carry[2], look, first)
        return cursor, rewards[place - 1]

    def pull(self, problem: Problem, state: Cursor, observation: Observation, arm: Arm, key: PRNGKeyArray) -> Array:
        return self._round(state, arm.index)[1]

    def update(self, state: Cursor, feedback: Feedback) -> Cursor:
        return self._round(state, feedback.arm.index)[0]

    def regret(self, problem: Problem, state: Cursor, observation: Observation, arm: Arm) -> Array:
        return observation.arms._values(jnp.zeros(problem.dim), arm)[1]
