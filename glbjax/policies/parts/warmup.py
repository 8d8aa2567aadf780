"""The rounds of exploration that precede the first fit."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.core.arms import Arm, ArmSet, Ball, FiniteArms
from glbjax.core.records import Problem
from glbjax.design.optimal import TOLERANCE, solve_design
from glbjax.design.rounding import round_design
from glbjax.solvers.kernels.linalg import squared_widths


class UniformPlay(NamedTuple):
    """Random arms."""

    def select(self, arms: ArmSet, key: PRNGKeyArray) -> tuple["UniformPlay", Arm]:
        return self, arms.random(key)


class PlannedPlay(NamedTuple):
    """The rounded G-optimal design of a fixed arm set, interleaved so that every prefix is close to it."""

    planned: Array
    played: Array
    converged: Array

    def select(self, arms: ArmSet, key: PRNGKeyArray) -> tuple["PlannedPlay", Arm]:
        order_key, twin_key = jax.random.split(key)
        support = FiniteArms(jnp.eye(arms.dim)) if isinstance(arms, Ball) else arms
        next_up = support.argmax(
            jnp.where(self.played < self.planned, -self.played / self.planned, -jnp.inf), order_key
        )
        if isinstance(arms, Ball):
            arm = arms.along(next_up.features)
        else:
            # The design keeps one of several identical arms, and none of them should be favoured.
            arm = arms.argmax((arms.rows == next_up.features).all(axis=1), twin_key)
        played = self.played + (jnp.arange(len(self.played)) == next_up.index)
        after = PlannedPlay(self.planned, played, jnp.ones((), bool))  # a failed design is reported once
        return after, eqx.tree_at(lambda arm: arm.valid, arm, self.converged)


class WidestPlay(NamedTuple):
    """With changing arms: the arm of greatest x·V⁻¹x, where V sums x xᵀ over the choices so far."""

    gram: Array

    def select(self, arms: ArmSet, key: PRNGKeyArray) -> tuple["WidestPlay", Arm]:
        # V is singular at first. The jitter follows the units of each feature.
        size = jnp.diag(self.gram) + (arms.rows**2).mean(axis=0)
        regular = self.gram + jnp.diag(jnp.where(size > 0, 1e-5 * size, 1))
        arm = arms.argmax(squared_widths(regular, arms.rows), key)
        return WidestPlay(self.gram + jnp.outer(arm.features, arm.features)), arm


Warmup = UniformPlay | PlannedPlay | WidestPlay


def start_warmup(problem: Problem, rounds: int, design: str, key: PRNGKeyArray) -> Warmup:
    """The state of a warm-up of `rounds` rounds."""
    if design == "uniform" or rounds == 0:
        return UniformPlay()
    if problem.arms is None:
        return WidestPlay(jnp.zeros((problem.dim, problem.dim)))
    if isinstance(problem.arms, Ball):
        weights, converged = jnp.ones(problem.dim), jnp.ones((), bool)
    else:
        weights, converged = solve_design(problem.arms.rows, TOLERANCE)
    # Shuffling hands the odd pulls among equal weights to a different arm for each seed.
    order = jax.random.permutation(key, len(weights))
    counts = round_design(weights[order], rounds)
    return PlannedPlay(jnp.zeros_like(counts).at[order].set(counts), jnp.zeros_like(counts), converged)
