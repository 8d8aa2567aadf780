"""The steps that an agent compiles, and the checks of what they are given."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from glbjax import validation
from glbjax._backend import keys
from glbjax.errors import InputError, warn
from glbjax.protocol import Arm, ArmSet, Ball, Feedback, FiniteArms, Observation, Pairs, Problem
from glbjax.rounds.steps import METRICS, SELECT, Counted, Learner, strong_types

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

    return lax.fori_loop(0, count, one, Counted.unchanged(state))


_BATCH = 1024


def warn_of_length(problem: Problem, rows: np.ndarray) -> None:
    bound = float(np.asarray(problem.arm_bound))
    if np.linalg.norm(rows, axis=1).max() > bound * (1 + 1e-5):
        given = bound / 2 if problem.dueling else bound
        warn(f"an arm is longer than arm_bound={given:g}, which some policies rely on")


def checked_offer(problem: Problem, played: int, arms: Any, available: Any) -> Offer:
    """What the round after `played` others offers, from the arguments of `Agent.choose`."""
    fixed = problem.arms
    if (arms is None) == (fixed is None):
        raise InputError("give the round's arms if, and only if, the agent was made with dim instead of arms")
    if played >= problem.horizon and (fixed is None or not fixed.finite):
        raise InputError(
            f"the agent has played its horizon of {problem.horizon:,} rounds; save it, and open it with a longer one"
        )
    if isinstance(fixed, Ball):
        if available is not None:
            raise InputError("available is a mask over a finite set of arms, and the ball is not one")
        return Offer()
    rows = None
    if fixed is None:
        rows = validation.array("arms", arms, ("arm", "feature"))
        if rows.shape[1] != problem.dim:
            raise InputError(f"the arms have {rows.shape[1]} features, but dim is {problem.dim}")
        # Two items that are within half the bound have a difference that is within it.
        warn_of_length(problem, 2 * rows if problem.dueling else rows)
    if available is None:
        return Offer(rows)
    return Offer(rows, validation.mask("available", available, Offer(rows).n_items(problem)))


def checked_observations(problem: Problem, arm: Any, reward: Any) -> Observations:
    """One observation or many, as arrays. The shape of `reward` tells which."""
    if np.ndim(reward) == 0:
        arm = [arm]
        reward = [reward]
    rewards = validation.array("reward", reward, ("observation",), empty=True)
    problem.family.check_rewards("reward", rewards)
    are_indices = np.ndim(arm) == 1
    arms = validation.array("arm", arm, ("observation",) if are_indices else ("observation", "feature"), empty=True)
    if len(arms) != len(rewards):
        raise InputError(f"there are {len(arms):,} arms and {len(rewards):,} rewards; give one reward for each arm")
    if not are_indices and arms.shape[1] != problem.dim:
        raise InputError(f"the arm has {arms.shape[1]} features, but dim is {problem.dim}")

    if problem.arms is None or not problem.arms.finite:
        if problem.dueling and len(arms):
            _check_differences(problem, arms)
        if are_indices and len(arms):
            raise InputError("these arms are not a fixed list, so an index names none; give the arm's features")
        return Observations(arms, np.full(len(arms), -1, np.int32), rewards)
    rows = np.asarray(problem.arms.rows)
    index = _checked_indices(arms, len(rows)) if are_indices else _indices_of(arms, rows)
    return Observations(rows[index], index, rewards)


def _check_differences(problem: Problem, given: np.ndarray) -> None:
    advice = "a duel is learned from the first item's features less the second's, and not from indices"
    if given.ndim == 1:
        raise InputError(advice)
    if problem.arms is None:
        return
    differences = np.asarray(problem.arms.rows)
    for vector in np.unique(given, axis=0):
        if np.abs(differences - vector).sum(axis=1).min() > 1e-6 * float(np.asarray(problem.arm_bound)):
            raise InputError(f"no two of the agent's items differ by {vector}; {advice}")


def _checked_indices(given: np.ndarray, n_arms: int) -> np.ndarray:
    bad = (given % 1 != 0) | (given < 0) | (given >= n_arms)
    if bad.any():
        raise InputError(f"arm must be an index from 0 to {n_arms - 1}, got {given[bad.argmax()]:g}")
    return given.astype(np.int32)


def _indices_of(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The row of the fixed arms that each vector is, but for rounding."""
    distinct, places = np.unique(features, axis=0, return_inverse=True)
    found = []
    for vector in distinct:
        distances = np.abs(rows - vector).sum(axis=1)
        nearest = np.flatnonzero(distances == distances.min())
        if distances.min() > 1e-6 * np.abs(vector).sum():
            raise InputError(f"the features {vector} are those of none of the agent's arms")
        if len(nearest) > 1:
            raise InputError(f"the arms {nearest.tolist()} all have the features {vector}; give the arm's index")
        found.append(nearest[0])
    return np.array(found, np.int32)[places.ravel()]


def in_batches(observations: Observations) -> Iterator[tuple[Observations, int]]:
    """Batches that are padded to one size, so that they share their compiled code, each with its true length."""
    for first in range(0, len(observations.reward), _BATCH):
        parts = [array[first : first + _BATCH] for array in observations]
        yield Observations(*(np.resize(part, (_BATCH, *part.shape[1:])) for part in parts)), len(parts[0])
