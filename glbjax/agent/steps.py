"""The steps that an agent compiles."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax._backend import keys
from glbjax.protocol import Arm, ArmSet, Feedback, FiniteArms, Observation, Pairs, Problem
from glbjax.rounds.bandit import METRICS, SELECT
from glbjax.rounds.states import strong_types
from glbjax.rounds.steps import Counted, Learner

DRAWS_AT_ONCE = 50


class Offer(NamedTuple):
    """What a round offers. `rows` is None where the arms are fixed, and `available` where all are on offer."""

    rows: Any = None
    available: Any = None

    def _fixed_items(self, problem: Problem) -> ArmSet:
        assert problem.arms is not None
        return problem.arms.items or problem.arms

    def n_items(self, problem: Problem) -> int:
        return len(self.rows if problem.arms is None else self._fixed_items(problem).rows)

    def arms(self, learner: Learner) -> ArmSet:
        problem = learner.problem
        if problem.arms is not None and self.available is None:
            return problem.arms
        items = FiniteArms(self.rows if problem.arms is None else self._fixed_items(problem).rows, self.available)
        return Pairs(items) if problem.dueling else items


def select(learner: Learner, state: Any, offer: Offer, t: Array) -> tuple[Counted, Feedback]:
    """The state after a choice, and its feedback, but for the reward."""
    after, decision = learner.select(state, Observation(t=t, arms=offer.arms(learner)), t)
    owed = Feedback(arm=decision.arm, reward=jnp.zeros(()), count=jnp.ones(()), t=t, memo=decision.memo)
    return after, strong_types(owed)


def repeat_select(learner: Learner, state: Any, offer: Offer, t: Array, numbers: Array) -> tuple[Arm, Array]:
    """The arm of each of these repeats of round t, and its failed solves. Repeat 0 is the round's real choice."""
    observation = Observation(t=t, arms=offer.arms(learner))

    def repeat(number: Array) -> tuple[Arm, Array]:
        # The stream of the metrics is free, since an agent has none.
        other = jax.random.fold_in(learner.streams[METRICS], number)
        stream = keys.where(number == 0, learner.streams[SELECT], other)
        after, decision = learner._replace(streams=learner.streams.at[SELECT].set(stream)).select(state, observation, t)
        return decision.arm, after.failed

    return jax.vmap(repeat)(numbers)


class Observations(NamedTuple):
    """Earlier observations, each with its arm's `features` and `index` (-1 where the arms change), and its `reward`."""

    features: Any
    index: Any
    reward: Any


def learn(learner: Learner, state: Any, observations: Observations, count: Array, before: Array, t: Array) -> Counted:
    """Takes in the first `count` of the observations, when `before` others have been learned and `t` rounds played."""

    def one(place: Array, so_far: Counted) -> Counted:
        arm = Arm(features=observations.features[place], index=observations.index[place])
        reward = observations.reward[place]
        feedback = Feedback(arm=arm, reward=reward, count=jnp.ones(()), t=jnp.maximum(t, 1), from_log=True)
        # A round's update has the key of a step above 0, so these take the steps below it.
        step = -1 - before - place
        return so_far.then(learner.update(so_far.state, strong_types(feedback), step))

    return lax.fori_loop(0, count, one, Counted(state, jnp.zeros((), bool), jnp.zeros((), jnp.int32)))
