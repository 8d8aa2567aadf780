"""Takes a policy through a log, as a policy of the simulator, in which a round is one row that it learns from.

Each row that shows the policy's choice enters the estimate with the weight 1/propensity. It is also handed to the
policy with the probability floor/propensity, which ends the round. So a round ends at each row with one probability,
whatever was chosen, and the policy learns as it would have live. A choice that ends no round leaves no trace in the
policy's state.
"""

import abc
import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from glbjax._backend import keys
from glbjax.envs.contextual import item_rows
from glbjax.protocol import ArmSet, Decision, Feedback, FiniteArms, Metric, Observation, Policy, Problem, Step
from glbjax.protocol.policy import check_suited
from glbjax.rounds.steps import strong_types, zeros

BUCKETS = 127
"""The rows or units are dealt in turn to this many sums, whose spread gives the interval. A prime meets no rhythm."""


class Cursor(NamedTuple):
    row: Array
    """The rows that are used up."""
    sums: Array
    """Over the matching rows of each bucket: w, w·r and w², with the weight w and the reward r."""
    reward: Array
    """That of the last matching row."""
    ended: Array
    """Whether that row ended the round."""


class Log(eqx.Module):
    """The rows of a log.

    Attributes:
        features: The items', or with `n_items`, each row's context.
        bucket: Each row's.
        stretch: Each row's group of rows, within which the same items are `available`. Both are None if all always are.
    """

    features: Any
    n_items: int | None = eqx.field(static=True)
    length: int = eqx.field(static=True)
    bucket: Any
    stretch: Any
    available: Any

    def arms(self, row: Array) -> ArmSet:
        available = None if self.available is None else jnp.asarray(self.available)[jnp.asarray(self.stretch)[row]]
        if self.n_items is None:
            return FiniteArms(self.features, available)
        return FiniteArms(item_rows(self.n_items, jnp.asarray(self.features)[row]), available)

    def counting(self, cursor: Cursor, row: Array, weight: Array, reward: Array, stream: PRNGKeyArray) -> Cursor:
        """The cursor past a row. A weight of 0 is that of a row that shows another item."""
        terms = jnp.stack([weight, weight * reward, weight**2])
        ended = keys.uniform(keys.for_round(stream, row), ()) <= weight
        return Cursor(row + 1, cursor.sums.at[jnp.asarray(self.bucket)[row]].add(terms), reward, ended)

    @abc.abstractmethod
    def follow(self, cursor: Cursor, item: Array, stream: PRNGKeyArray) -> Cursor:
        """The cursor once a choice has ended the round, or must be made again."""


class RowByRow(Log):
    """A choice holds for one row. `weight` is floor/propensity. With no `item`, a row has every item's `reward`."""

    item: Any
    reward: Any
    weight: Any

    def follow(self, cursor: Cursor, item: Array, stream: PRNGKeyArray) -> Cursor:
        row = cursor.row
        if self.item is None:
            return self.counting(cursor, row, jnp.ones(()), jnp.asarray(self.reward)[row, item], stream)
        weight = jnp.where(jnp.asarray(self.item)[row] == item, jnp.asarray(self.weight)[row], 0)
        return self.counting(cursor, row, weight, jnp.asarray(self.reward)[row], stream)


class Standing(Log):
    """A choice that no context bears on stands until it ends the round or the offer changes. It needs float64.

    Its arrays are sorted by item, and then by time.
    """

    order: Any
    """item·length + row, which one search can look up."""
    reward: Any
    weight: Any
    ends: Any
    """The row after each stretch's last."""

    def follow(self, cursor: Cursor, item: Array, stream: PRNGKeyArray) -> Cursor:
        order = jnp.asarray(self.order)
        base = jnp.asarray(item, int) * self.length
        end = self.length if self.stretch is None else jnp.asarray(self.ends)[jnp.asarray(self.stretch)[cursor.row]]

        def goes_on(search: tuple[Array, Cursor]) -> Array:
            place, so_far = search
            return ~so_far.ended & (place < self.length) & (order[place] < base + end)

        def look(search: tuple[Array, Cursor]) -> tuple[Array, Cursor]:
            place, so_far = search
            weight, reward = jnp.asarray(self.weight)[place], jnp.asarray(self.reward)[place]
            return place + 1, self.counting(so_far, order[place] - base, weight, reward, stream)

        _, last = lax.while_loop(goes_on, look, (jnp.searchsorted(order, base + cursor.row), cursor))
        return last._replace(row=jnp.where(last.ended, last.row, end))


class _State(NamedTuple):
    own: Any
    """The policy's."""
    cursor: Cursor
    rounds: Array
    strays: Array
    """The choices of an item that was not on offer."""
    streams: Array
    """The keys for the policy's choices, and for the ends of the rounds."""


class _Attempt(NamedTuple):
    cursor: Cursor
    changed: list[Array]
    """The arrays of the policy's state that a choice changes, after the last one."""
    decision: Decision
    strays: Array


class Replaying(Policy):
    """`policy` on `log`. Once the log has run out, nothing more is counted."""

    policy: Policy
    log: Log

    def check(self, problem: Problem) -> None:
        check_suited(self.policy, problem)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        streams = jax.random.split(key, 3)
        none = jnp.zeros((), int)
        cursor = Cursor(none, jnp.zeros((BUCKETS, 3)), jnp.zeros(()), jnp.zeros((), bool))
        return _State(self.policy.init(problem, streams[2]), cursor, none, none, streams)

    def select(
        self, problem: Problem, state: _State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[_State, Decision]:
        leaves, structure = jax.tree.flatten(state.own)

        def choose(row: Array) -> tuple[list[Any], Decision, ArmSet]:
            offer = Observation(t=observation.t, arms=self.log.arms(row))
            after, decision = self.policy.select(problem, state.own, offer, keys.for_round(state.streams[0], row))
            return jax.tree.leaves(after), strong_types(decision), offer.arms

        # The loop carries only what a choice changes. A history that it carried would be copied in every round.
        places: list[int] = []

        def survey(row: Array) -> Decision:
            after, decision, _ = choose(row)
            places.extend(place for place, leaf in enumerate(leaves) if after[place] is not leaf)
            return decision

        sound = jnp.ones((), bool)
        blank = _flagged(zeros(jax.eval_shape(survey, state.cursor.row)), sound, sound)

        def attempt(last: _Attempt) -> _Attempt:
            after, decision, arms = choose(last.cursor.row)
            valid = jnp.logical_and(decision.arm.valid, last.decision.arm.valid)
            solved = jnp.logical_and(decision.arm.solved, last.decision.arm.solved)
            return _Attempt(
                cursor=self.log.follow(last.cursor, decision.arm.index, state.streams[1]),  # type: ignore[arg-type]
                changed=[_like(after[place], leaves[place]) for place in places],
                decision=_flagged(decision, valid, solved),
                strays=last.strays + ~arms.offers(decision.arm),
            )

        cursor = state.cursor._replace(ended=jnp.zeros((), bool))
        first = _Attempt(cursor, [leaves[place] for place in places], blank, state.strays)
        last = lax.while_loop(lambda one: ~one.cursor.ended & (one.cursor.row < self.log.length), attempt, first)
        changed = dict(zip(places, last.changed, strict=True))
        own = jax.tree.unflatten(structure, [changed.get(place, leaf) for place, leaf in enumerate(leaves)])
        # The environment gets a stand-in, since it does not know the log's arms. The real choice travels as the memo.
        stand_in = Decision(arm=observation.arms.take(0), memo=last.decision)
        state = _State(own, last.cursor, state.rounds + last.cursor.ended, last.strays, state.streams)
        return state, _flagged(stand_in, last.decision.arm.valid, last.decision.arm.solved)

    def update(self, problem: Problem, state: _State, feedback: Feedback, key: PRNGKeyArray) -> _State:
        chosen = feedback.memo
        logged = dataclasses.replace(feedback, arm=chosen.arm, memo=chosen.memo, reward=state.cursor.reward)
        return state._replace(own=self.policy.update(problem, state.own, logged, key))


def _flagged(decision: Decision, valid: Any, solved: Any) -> Decision:
    return dataclasses.replace(decision, arm=dataclasses.replace(decision.arm, valid=valid, solved=solved))


def _like(new: Any, old: Array) -> Array:
    return new if getattr(new, "dtype", None) == old.dtype else jnp.asarray(new, old.dtype)


class Tally(Metric):
    """The cursor's sums, and below them a row with the rounds and the strays."""

    def measure(self, total: None, step: Step) -> Array:
        counts = jnp.array([step.state.rounds, step.state.strays, 0], float)
        return jnp.concatenate([step.state.cursor.sums, counts[None]])
