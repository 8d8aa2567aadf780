"""The rounds of exploration that precede the first fit."""

import abc
import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax.design import TOLERANCE, round_design, solve_design
from glbjax.protocol.actions import Combinations
from glbjax.protocol.arms import Arm, ArmSet, Ball, FiniteArms
from glbjax.protocol.problem import Problem
from glbjax.solvers.kernels.linalg import squared_widths

DESIGNS = ("g-optimal", "uniform")


class Warmup(eqx.Module):
    """A part of a policy's state that chooses the arms of the first `rounds` rounds. `Warmup.start` gives one.

    Attributes:
        rounds: The length of the warm-up.
    """

    rounds: int = eqx.field(static=True)

    @staticmethod
    def start(problem: Problem, rounds: int, key: PRNGKeyArray, design: str = "g-optimal") -> "Warmup":
        """The warm-up before its first round.

        Args:
            problem: The problem.
            rounds: Its length.
            key: It breaks ties between arms of equal weight.
            design: "uniform" plays random arms. "g-optimal" plays the rounded G-optimal design of constant arms, and
                the arm that is least explored where the arms change. An action that is made from items gets one item in
                that way, and the rest at random. Any other set that cannot be listed, but the ball, gets random arms.
        """
        rounds = validation.integer("rounds", rounds, minimum=0)
        if validation.choice("design", design, DESIGNS) == "uniform" or rounds == 0:
            return UniformPlay(rounds)
        if problem.arms is None:
            return WidestPlay(rounds, jnp.zeros((problem.dim, problem.dim)))
        if isinstance(problem.arms, Combinations):
            return PlannedPlay.of(problem.arms.items, rounds, key)
        if not (problem.arms.finite or isinstance(problem.arms, Ball)):
            return UniformPlay(rounds)
        return PlannedPlay.of(problem.arms, rounds, key)

    def select(self, arms: ArmSet, key: PRNGKeyArray) -> tuple["Warmup", Arm]:
        """The warm-up after one more round, and that round's arm."""
        if not isinstance(arms, Combinations):
            return self._next(arms, key)
        after, item = self._next(arms.items, key)
        return after, arms.around(item, jax.random.fold_in(key, 2))

    @abc.abstractmethod
    def _next(self, arms: ArmSet, key: PRNGKeyArray) -> tuple["Warmup", Arm]:
        """`select`, for single arms."""


class UniformPlay(Warmup):
    """Random arms."""

    def _next(self, arms: ArmSet, key: PRNGKeyArray) -> tuple[Warmup, Arm]:
        return self, arms.random(key)


class PlannedPlay(Warmup):
    """The rounded G-optimal design of a fixed arm set, interleaved so that every prefix is close to it."""

    planned: Array
    played: Array
    converged: Array

    @staticmethod
    def of(arms: ArmSet, rounds: int, key: PRNGKeyArray) -> "PlannedPlay":
        if arms.finite:
            weights, converged = solve_design(arms.rows, TOLERANCE)
        else:
            weights = jnp.ones(arms.dim)  # on the basis vectors
            converged = jnp.ones((), bool)
        # Shuffling hands the odd pulls among equal weights to a different arm for each seed.
        order = jax.random.permutation(key, len(weights))
        counts = round_design(weights[order], rounds)
        nothing = jnp.zeros_like(counts)
        return PlannedPlay(rounds, nothing.at[order].set(counts), nothing, converged)

    def _next(self, arms: ArmSet, key: PRNGKeyArray) -> tuple[Warmup, Arm]:
        order_key, twin_key = jax.random.split(key)
        support = arms if arms.finite else FiniteArms(jnp.eye(arms.dim))
        urgency = jnp.where(self.played < self.planned, -self.played / self.planned, -jnp.inf)
        next_up = support.argmax(urgency, order_key)
        if isinstance(arms, Ball):
            arm = arms.along(next_up.features)
        else:
            # The design keeps one of several identical arms, and none of them should be favoured.
            arm = arms.argmax((arms.rows == next_up.features).all(axis=1), twin_key)
        played = self.played + (jnp.arange(len(self.played)) == next_up.index)
        after = PlannedPlay(self.rounds, self.planned, played, jnp.ones((), bool))  # a failed design is reported once
        return after, dataclasses.replace(arm, solved=self.converged)


class WidestPlay(Warmup):
    """With changing arms: the arm of greatest x·V⁻¹x, where V sums x xᵀ over the choices so far."""

    gram: Array

    def _next(self, arms: ArmSet, key: PRNGKeyArray) -> tuple[Warmup, Arm]:
        if not arms.finite:
            return self, arms.random(key)
        # V is singular at first. The jitter follows the units of each feature.
        size = jnp.diag(self.gram) + (arms.rows**2).mean(axis=0)
        regular = self.gram + jnp.diag(jnp.where(size > 0, 1e-5 * size, 1))
        arm = arms.argmax(squared_widths(regular, arms.rows), key)
        return WidestPlay(self.rounds, self.gram + jnp.outer(arm.features, arm.features)), arm
