"""The checks of what an agent is offered and told."""

import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from glbjax import validation
from glbjax._backend.tracing import numerics
from glbjax.agent.settings import AgentSettings
from glbjax.agent.steps import Observations, Offer
from glbjax.errors import InputError, warn
from glbjax.protocol import Arm, Assortment, Duel, MultiOutcome, Problem, RankedList, SingleArm, Slate
from glbjax.protocol.assortments import checked_revenues


def warn_of_length(rows: np.ndarray, bound: float) -> None:
    if np.linalg.norm(rows, axis=-1).max() > bound * (1 + 1e-5):
        warn(f"an arm is longer than arm_bound={bound:g}, which some policies rely on")


def checked_offer(
    settings: AgentSettings, problem: Problem, played: int, arms: Any, available: Any, revenues: Any
) -> Offer:
    """What the round after `played` others offers, from the arguments of `Agent.choose`."""
    if (arms is None) == (settings.arms is None and not settings.on_ball):
        raise InputError("give the round's arms if, and only if, the agent was made with dim instead of arms")
    if (revenues is None) == settings.revenues_change:
        raise InputError("give the round's revenues if, and only if, the agent has an Assortment with revenues=None")
    if played >= problem.horizon and (problem.arms is None or not problem.arms.finite):
        raise InputError(
            f"the agent has played its horizon of {problem.horizon:,} rounds; save it, and open it with a longer one"
        )
    if settings.on_ball and available is not None:
        raise InputError("available is a mask over a finite set of arms, and the ball is not one")
    if problem.arms is not None and available is None:
        return Offer()
    rows = settings.arms
    if rows is None:
        rows = validation.array("arms", arms, ("arm", "feature"))
        if rows.shape[1] != settings.dim:
            raise InputError(f"the arms have {rows.shape[1]} features, but dim is {settings.dim}")
        warn_of_length(rows, settings.longest)
    if available is not None:
        available = validation.mask("available", available, len(rows))
        if isinstance(problem.action, Slate) and not all(map(np.any, np.array_split(available, problem.action.slots))):
            raise InputError("available leaves a slot with no item")
    return Offer(rows, available, None if revenues is None else checked_revenues(revenues))


def checked_outcome(problem: Problem, arm: Arm, reward: Any) -> np.ndarray:
    """The outcome of one choice. The user gives no entry for a place that was left empty."""
    if problem.action.outcome_shape == ():
        low, high = problem.family.reward_range
        reward = int(reward) if isinstance(reward, bool | np.bool_) else reward
        return np.asarray(validation.real("reward", reward, minimum=low, maximum=high))
    outcome = np.zeros(problem.action.outcome_shape or ())
    is_filled = np.broadcast_to(arm.index >= 0, outcome.shape)
    if np.shape(reward) != (is_filled.sum(),):
        raise InputError(
            f"reward must list {is_filled.sum()} numbers, one for each item or outcome of the choice, got {reward!r}"
        )
    outcome[is_filled] = validation.array("reward", reward, ("place",), empty=True)
    problem.family.check_rewards("reward", outcome[is_filled])
    problem.action.check_outcomes(outcome[None])
    return outcome


def _checked_combinations(settings: AgentSettings, problem: Problem, arm: Any, reward: Any) -> Observations:
    """One observation or many, of actions that are made from items. The shape of `reward` tells which."""
    shape = problem.action.outcome_shape or ()
    has_lists = isinstance(problem.action, Assortment | RankedList) and np.iterable(reward) and np.iterable(arm)
    if has_lists and all(map(np.iterable, reward)) and len(set(map(len, reward))) > 1 and len(arm) == len(reward):
        return _of_mixed_lengths(settings, problem, list(arm), list(reward))
    if np.shape(reward)[:1] == (0,) and np.size(arm) == 0:
        return Observations(arm, arm, reward)
    if np.ndim(reward) == len(shape):
        arm, reward = [arm], [reward]
    rewards = validation.array("reward", reward, ("observation", "place")[: len(shape) + 1])
    has_places = not isinstance(problem.action, MultiOutcome)
    axes = ("observation", "place") if has_places else ("observation",)
    given = validation.array("arm", arm, (*axes, "feature") if settings.arms is None else axes)
    if len(given) != len(rewards):
        raise InputError(f"there are {len(given):,} actions and {len(rewards):,} rewards; give one for each action")
    width = given.shape[1:2] if has_places and shape else shape
    if rewards.shape[1:] != width:
        raise InputError(f"each reward must list {width[0]} numbers, one for each item or outcome of its action")
    if isinstance(problem.action, Assortment) and settings.arms is None:
        _check_unpadded(given, rewards)
    arms = _taken(settings, problem, given)
    outcomes = np.pad(rewards, [(0, 0), *((0, size - used) for size, used in zip(shape, width, strict=True))])
    is_filled = arms.index >= 0 if isinstance(problem.action, Assortment | RankedList) else np.ones(len(outcomes), bool)
    problem.family.check_rewards("reward", outcomes[is_filled].ravel())
    if outcomes[np.logical_not(is_filled)].any():
        raise InputError("a place that was left empty, with the index -1, must have the reward 0")
    problem.action.check_outcomes(outcomes)
    return Observations(arms.features, arms.index, outcomes)


def _of_mixed_lengths(settings: AgentSettings, problem: Problem, arms: list[Any], rewards: list[Any]) -> Observations:
    """Those of each length are checked together. One that has no item teaches nothing, and is left out."""
    lengths = np.array([len(reward) for reward in rewards])
    groups = [np.flatnonzero(lengths == length) for length in np.unique(lengths[lengths > 0])]
    parts = [
        _checked_combinations(settings, problem, [arms[one] for one in group], [rewards[one] for one in group])
        for group in groups
    ]
    order = np.concatenate(groups).argsort()
    return Observations(*(np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)))


def _check_unpadded(features: np.ndarray, rewards: np.ndarray) -> None:
    """An item whose features are 0 has the weight 1, and an empty place has none, so the two must not be confused."""
    if features.shape[1] > 1 and (~features[:, -1].any(axis=1) & (rewards[:, -1] == 0)).any():
        raise InputError(
            "an assortment ends in a row of zeros, which may be an empty place or an item. Leave the empty places out "
            "of arm and reward, and list an item whose features are 0 before the others"
        )


def _taken(settings: AgentSettings, problem: Problem, given: np.ndarray) -> Arm:
    """The actions that the rows of fixed items name, or that the features of changing items make up."""

    def take(rows: Any, index: Any) -> tuple[Arm, Array]:
        arms = Offer(rows, revenues=1.0).arms(problem)
        arm = arms.take(index)
        return arm, arms.offers(arm)

    if settings.arms is not None:
        if (given % 1 != 0).any():
            raise InputError("the agent's items are fixed, so arm must give their rows, as whole numbers")
        take_each = functools.partial(take, settings.arms)
        arguments = np.clip(given, -2, len(settings.arms)).astype(np.int32)
    else:
        if given.shape[-1] != settings.dim:
            raise InputError(f"the items have {given.shape[-1]} features, but dim is {settings.dim}")
        warn_of_length(given, settings.longest)
        index: np.ndarray = np.zeros(given.shape[1:-1], np.int32)  # a slot or an arm has only its own item
        if isinstance(problem.action, Assortment | RankedList):
            index = np.arange(len(index), dtype=np.int32)
        take_each = functools.partial(take, index=index)
        arguments = given.reshape(len(given), -1, settings.dim)
    with numerics("float64"):
        arms, is_offered = jax.device_get(jax.vmap(take_each)(arguments))
    if not is_offered.all():
        raise InputError(f"arm {given[is_offered.argmin()].tolist()} names an item twice, or one that the agent lacks")
    return arms


def checked_observations(settings: AgentSettings, problem: Problem, arm: Any, reward: Any) -> Observations:
    """One observation or many, as arrays. The shape of `reward` tells which."""
    if not isinstance(problem.action, SingleArm | Duel):
        return _checked_combinations(settings, problem, arm, reward)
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
        if len(arms):
            # Two items that are within the bound have a difference that is within twice that.
            warn_of_length(arms / 2 if problem.dueling else arms, settings.longest)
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
