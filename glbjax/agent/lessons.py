"""Checks the earlier observations that `Agent.learn` is given."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from glbjax import validation
from glbjax.agent.steps import Lessons
from glbjax.core.problem import Problem
from glbjax.errors import InputError

_BATCH = 1024


def checked(problem: Problem, arm: Any, reward: Any) -> Lessons:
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
        return Lessons(arms, np.full(len(arms), -1, np.int32), rewards)
    rows = np.asarray(problem.arms.rows)
    index = _checked_indices(arms, len(rows)) if are_indices else _indices_of(arms, rows)
    return Lessons(rows[index], index, rewards)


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


def in_batches(lessons: Lessons) -> Iterator[tuple[Lessons, int]]:
    """Batches that are padded to one size, so that they share their compiled code, each with its true length."""
    for first in range(0, len(lessons.reward), _BATCH):
        parts = [array[first : first + _BATCH] for array in lessons]
        yield Lessons(*(np.resize(part, (_BATCH, *part.shape[1:])) for part in parts)), len(parts[0])
