"""The feedback that a policy is owed, and its delivery."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax._backend.batching import block_max, where
from glbjax.protocol import Feedback
from glbjax.protocol.history import RowBuffer
from glbjax.protocol.problem import Schedule
from glbjax.rounds.steps import Bandit, Counted, zeros

NEVER = 2**31 - 1


class Ring(NamedTuple):
    """The feedback of the last few steps. That of step n is in place n modulo their number."""

    feedbacks: Feedback
    """They lack the count and the round, which a step's number gives. XLA would copy those in every round."""
    known_after: Array | None
    """With random delays, the round after which each is known, or `NEVER` once it has been delivered."""

    @staticmethod
    def empty(schedule: Schedule, blank: Feedback) -> "Ring | None":
        """None if only the last step's feedback can be owed."""
        room = schedule.most_owed()
        if room == 1:
            return None
        is_random = schedule.problem.delay_sampler is not None
        return Ring(zeros(_drawn_parts(blank), room), jnp.full(room, NEVER, jnp.int32) if is_random else None)

    def with_step(self, bandit: Bandit, number: Array, feedback: Feedback) -> "Ring":
        def written(old: Array, new: Array) -> Array:
            return lax.dynamic_update_index_in_dim(old, new.astype(old.dtype), number % len(old), 0)

        entry = Ring(_drawn_parts(feedback), None if self.known_after is None else bandit.known_after(number))
        return jax.tree.map(written, self, entry)

    def of_step(self, number: Array) -> Feedback:
        feedback = jax.tree.map(lambda leaf: leaf[number % len(leaf)], self.feedbacks)
        return dataclasses.replace(feedback, count=jnp.ones(()), t=number.astype(jnp.int32))


def _drawn_parts(feedback: Feedback) -> Feedback:
    return dataclasses.replace(feedback, count=None, t=None)  # type: ignore[arg-type]


def deliver(
    bandit: Bandit, learner: Any, state: Any, pending: Feedback, ring: Ring | None, number: Array
) -> tuple[Counted, Ring | None, Array]:
    """The state once it has had the feedback that is due before a step, what is still owed, and whether any was due."""
    if ring is not None and ring.known_after is not None:
        return _as_they_arrive(bandit, learner, state, ring, number)

    def take_in(owed: Array, before: Counted) -> Counted:
        return before.then(learner.update(before.state, pending if ring is None else ring.of_step(owed), owed))

    # Feedback is delivered first, by a loop over what is due. A cond here, or an update after the choice,
    # makes XLA copy the row buffer in every round.
    delivered = bandit.schedule.handed_over(number - 1)
    due = bandit.schedule.handed_over(number)
    return lax.fori_loop(delivered + 1, due + 1, take_in, Counted.unchanged(state)), ring, due > delivered


def _as_they_arrive(bandit: Bandit, learner: Any, state: Any, ring: Ring, number: Array) -> tuple[Counted, Ring, Array]:
    """Each seed takes in the rewards that are due to it, from the oldest on, while the rest of its block waits."""
    assert ring.known_after is not None
    last_end = bandit.schedule.last_end(number)
    places = jnp.arange(len(ring.known_after))
    steps = number - 1 - (number - 1 - places) % len(places)

    def take_in(progress: tuple[Counted, Array]) -> tuple[Counted, Array]:
        before, known_after = progress
        is_due = known_after <= last_end
        oldest = jnp.where(is_due, steps, number - 1).min().astype(number.dtype)
        after = _updated_if(is_due.any(), learner, before.state, ring.of_step(oldest), oldest)
        return before.then(after), jnp.where(is_due & (steps == oldest), NEVER, known_after)

    first = (Counted.unchanged(state), ring.known_after)
    after, known_after = lax.while_loop(lambda progress: block_max((progress[1] <= last_end).any()), take_in, first)
    return after, ring._replace(known_after=known_after), (ring.known_after <= last_end).any()


def _is_buffer(node: Any) -> bool:
    return isinstance(node, RowBuffer)


def _updated_if(is_due: Array, learner: Any, state: Any, feedback: Feedback, step: Array) -> Counted:
    """The learner's update for the seeds that it is due to, and no change for the others.

    To choose between two row buffers would copy them. So each is paused instead, and ignores what it is given.
    """
    nodes, structure = jax.tree.flatten(state, is_leaf=_is_buffer)
    paused = [node.paused(~is_due, place) if _is_buffer(node) else node for place, node in enumerate(nodes)]
    try:
        after = learner.update(jax.tree.unflatten(structure, paused), feedback, step)
    except (TypeError, ValueError):  # it may choose between a paused buffer and another, which JAX cannot do
        after = learner.update(state, feedback, step)

    def kept(place: int, new: Any) -> Any:
        if not _is_buffer(new):
            return jnp.where(is_due, new, nodes[place])
        return new.resumed() if new.paused_as == place else where(is_due, new.resumed(), nodes[place])

    new_nodes = jax.tree.leaves(after.state, is_leaf=_is_buffer)
    state = jax.tree.unflatten(structure, [kept(place, new) for place, new in enumerate(new_nodes)])
    return Counted(state, after.refitted & is_due, jnp.where(is_due, after.failed, 0))
