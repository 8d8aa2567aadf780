"""The steps that an agent compiles, and the stepper that runs them."""

import functools
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from glbjax._backend import keys, machine
from glbjax._backend.compiling import program, traced
from glbjax._backend.tracing import numerics, solving_to
from glbjax.agent.settings import AgentSettings
from glbjax.protocol import (
    Arm,
    ArmSet,
    Assortment,
    Family,
    Feedback,
    FiniteArms,
    Observation,
    Policy,
    Problem,
    Slate,
)
from glbjax.protocol.policy import check_suited
from glbjax.rounds.spec import cast
from glbjax.rounds.steps import METRICS, SELECT, Counted, Learner, streams, strong_types, zeros

DRAWS_AT_ONCE = 50


class Offer(NamedTuple):
    """What a round offers. `rows` is None where that is the problem's own set, and `available` where all rows are."""

    rows: Any = None
    available: Any = None
    revenues: Any = None

    def arms(self, problem: Problem) -> ArmSet:
        if self.rows is None:
            assert problem.arms is not None
            return problem.arms
        items = FiniteArms(self.rows, self.available)
        if isinstance(problem.action, Assortment):
            return problem.action.over(items, self.revenues)
        return problem.action.over(items)


def select(learner: Learner, state: Any, offer: Offer, t: Array) -> tuple[Counted, Feedback, Array]:
    """The state after a choice, its feedback but for the reward, and whether it is on offer."""
    arms = offer.arms(learner.problem)
    after, decision = learner.select(state, Observation(t=t, arms=arms), t)
    blank = jnp.zeros(learner.problem.action.outcome_shape)
    owed = Feedback(arm=decision.arm, reward=blank, count=jnp.ones(()), t=t, memo=decision.memo)
    return after, strong_types(owed), arms.offers(decision.arm)


def repeat_select(learner: Learner, state: Any, offer: Offer, t: Array, numbers: Array) -> tuple[Arm, Array, Array]:
    """The arm of each of these repeats of round t, its failed solves, and whether it is on offer.

    Repeat 0 is the round's real choice.
    """

    def repeat(number: Array) -> tuple[Arm, Array, Array]:
        # The stream of the metrics is free, since an agent has none.
        other = jax.random.fold_in(learner.streams[METRICS], number)
        stream = keys.where(number == 0, learner.streams[SELECT], other)
        own = learner._replace(streams=learner.streams.at[SELECT].set(stream))
        after, owed, is_offered = select(own, state, offer, t)
        return owed.arm, after.failed, is_offered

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

    return lax.fori_loop(0, count, one, Counted.unchanged(state))


_BATCH = 1024


def in_batches(observations: Observations) -> Iterator[tuple[Observations, int]]:
    """Batches that are padded to one size, so that they share their compiled code, each with its true length."""
    for first in range(0, len(observations.reward), _BATCH):
        parts = [array[first : first + _BATCH] for array in observations]
        yield Observations(*(np.resize(part, (_BATCH, *part.shape[1:])) for part in parts)), len(parts[0])


_compiled = functools.cache(program)


class Stepper:
    """A policy on an agent's problem. It runs the steps as compiled code, and keeps no state."""

    def __init__(self, policy: Policy, family: Family, settings: AgentSettings) -> None:
        self.policy = policy
        self.name = type(policy).__name__
        self.family = family
        self.settings = settings
        self._occasion = uuid.uuid4().hex
        with numerics("float64"):
            problem = settings.problem(family)
            check_suited(policy, problem)
            own_streams = streams(np.uint32(settings.seed), np.uint32(settings.index))
            self.learner = Learner(cast(policy, "float64"), problem, own_streams)
            self._state_shapes = traced(Learner.start, self.learner)[0].out_info
        entries = sum(leaf.size for leaf in jax.tree.leaves(self._state_shapes))
        machine.require(24 * entries, f"the state for {settings.capacity:,} rounds")

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is made afresh, since JAX would unpickle the problem in the reader's precision."""
        return Stepper, (self.policy, self.family, self.settings)

    def run(self, step: Any, *arguments: Any) -> Any:
        """A user's code is read anew for each stepper, as it is for each simulation."""
        with numerics("float64"), solving_to(self.settings.tolerance):
            return _compiled(step)(self.learner, *arguments, occasion=self._occasion)

    @functools.cached_property
    def blank_feedback(self) -> Feedback:
        """Zeros, in the shapes of a choice's feedback."""
        problem = self.learner.problem
        n_items = 2 * problem.action.slots if isinstance(problem.action, Slate) else 2
        offer = Offer()
        if problem.arms is None:
            offer = Offer(np.zeros((n_items, self.settings.dim)), revenues=1.0)
        with numerics("float64"):
            _, shapes, _ = jax.eval_shape(select, self.learner, self._state_shapes, offer, np.int32(1))
            return zeros(shapes)
