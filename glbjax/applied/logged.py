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
from glbjax.core.metric import Metric, Step
from glbjax.core.problem import Problem
from glbjax.core.records import Feedback, Observation
from glbjax.families import samplers
from glbjax.families.base import Family


class Cursor(NamedTuple):
    row: Array
    """The rows that are used up."""
    rounds: Array
    sums: Array
    """Over the matching rows: w, w·r, w², w²·r and w²·r², with the weight w and the reward r."""


class _Search(NamedTuple):
    """How far a round has got through the rows of its item."""

    place: Array
    cursor: Cursor
    ended: Array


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

    @property
    def has_true_theta(self) -> bool:
        return False

    def arms(self, state: Cursor, t: Array, key: PRNGKeyArray) -> ArmSet:
        return FiniteArms(self.log.arms)

    def _round(self, state: Cursor, item: ArrayLike) -> tuple[Cursor, Array]:
        """The cursor after a round, and its reward. Once the log has run out, nothing is counted."""
        order = jnp.asarray(self.log.order)
        rewards = jnp.asarray(self.log.reward)
        rows = len(order)
        base = jnp.asarray(item, int) * rows

        def look(search: _Search) -> _Search:
            place = search.place
            found = (place < rows) & (order[place] < base + rows)
            weight = jnp.asarray(self.log.kept)[place]
            reward = rewards[place]
            taken = found & (samplers.uniform(keys.for_round(self.key, place), ()) < weight)
            terms = jnp.stack([weight, weight * reward, weight**2, weight**2 * reward, (weight * reward) ** 2])
            cursor = Cursor(
                row=jnp.where(found, order[place] - base + 1, rows),
                rounds=search.cursor.rounds + taken,
                sums=search.cursor.sums + found * terms,
            )
            return _Search(place + 1, cursor, taken | ~found)

        first = _Search(jnp.searchsorted(order, base + state.row), state, jnp.zeros((), bool))
        last = lax.while_loop(lambda search: ~search.ended, look, first)
        return last.cursor, rewards[last.place - 1]

    def pull(self, problem: Problem, state: Cursor, observation: Observation, arm: Arm, key: PRNGKeyArray) -> Array:
        return self._round(state, arm.index)[1]

    def update(self, state: Cursor, feedback: Feedback) -> Cursor:
        return self._round(state, feedback.arm.index)[0]

    def regret(self, problem: Problem, state: Cursor, observation: Observation, arm: Arm) -> Array:
        return jnp.where(observation.arms.offers(arm), 0.0, jnp.nan)


class CursorSums(Metric):
    """The cursor's five sums, and then its rounds."""

    def measure(self, total: None, step: Step) -> Array:
        return jnp.append(step.env_state.sums, step.env_state.rounds)
