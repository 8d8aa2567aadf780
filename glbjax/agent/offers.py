"""Checks the arms that an agent is given."""

import warnings
from typing import Any

import numpy as np

from glbjax import validation
from glbjax.agent.steps import Offer
from glbjax.core.arms import Ball
from glbjax.core.problem import Problem
from glbjax.errors import InputError


def warn_of_length(problem: Problem, rows: np.ndarray, stacklevel: int) -> None:
    bound = float(np.asarray(problem.arm_bound))
    if np.linalg.norm(rows, axis=1).max() > bound * (1 + 1e-5):
        given = bound / 2 if problem.dueling else bound
        warnings.warn(f"an arm is longer than arm_bound={given:g}, which some policies rely on", stacklevel=stacklevel)


def checked(problem: Problem, played: int, arms: Any, available: Any) -> Offer:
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
        warn_of_length(problem, 2 * rows if problem.dueling else rows, stacklevel=5)
    if available is None:
        return Offer(rows)
    return Offer(rows, validation.mask("available", available, Offer(rows).n_items(problem)))
