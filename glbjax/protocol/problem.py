"""What a policy is told before the first round, and the schedule of rewards that follows from it."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax.errors import InputError
from glbjax.families.base import Family
from glbjax.protocol.actions import ActionKind, SingleArm
from glbjax.protocol.arms import ArmSet, FiniteArms
from glbjax.protocol.history import History


class Problem(eqx.Module):
    """All that a policy knows in advance. It is passed to each method: kept in a state, it would be copied per seed.

    Attributes:
        family: The reward family.
        dim: The number of features.
        horizon: The number of rounds.
        norm_bound: S, the stated bound on the norm of theta*.
        arm_bound: A bound on the norm of every arm.
        arms: The arm set if it is the same in every round, else None. A round may still mask some of its arms.
        n_items: If the features change but row i always stands for the same item, the number of rows; else None.
        capacity: The most feedbacks that a history must hold; by default the horizon.
        rank: The dimension of the span of all the arms; by default `dim`.
        delay: The further choices that are made before a reward is known, or the most if that is random.
        delay_sampler: If the delays are random, a function of a key that draws one; else None.
        batch: The known rewards are handed over only after every this many rounds, or after each round of a tuple.
        corruption: The most that an adversary changes the rewards by in all; None if there is none.
        action: What a round chooses and shows; by default a single arm and its reward.
        path_length: The distance that theta* travels in the run, or its mean if that is random; None if not told.
        n_changes: How often theta* jumps, if it moves only by jumps; else None.
        forgetting: Set by `Forgetting`: "discount" or "window", if the policy's histories fade in that way.
        jumps: Set by the loop: whether it plays a repeated decision as one step.
        sets_tested: Set by the loop: False if nothing will ask the policy's confidence set what it contains.
        least_room: Set by the loop: the fewest rows that a history has room for, so that horizons can share code.
    """

    _: KW_ONLY
    family: Family
    dim: int = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    norm_bound: ArrayLike
    arm_bound: ArrayLike
    arms: ArmSet | None = None
    n_items: int | None = eqx.field(static=True, default=None)
    capacity: int = eqx.field(static=True, default=-1)
    rank: int = eqx.field(static=True, default=-1)
    delay: int = eqx.field(static=True, default=0)
    delay_sampler: Callable[[PRNGKeyArray], ArrayLike] | None = eqx.field(static=True, default=None)
    batch: int | tuple[int, ...] = eqx.field(static=True, default=1)
    corruption: ArrayLike | None = None
    action: ActionKind = eqx.field(default_factory=SingleArm)
    path_length: ArrayLike | None = None
    n_changes: ArrayLike | None = None
    forgetting: str | None = eqx.field(static=True, default=None)
    jumps: bool = eqx.field(static=True, default=False)
    sets_tested: bool = eqx.field(static=True, default=True)
    least_room: int = eqx.field(static=True, default=0)

    def __post_init__(self) -> None:
        if self.capacity < 0:
            self.capacity = self.horizon
        if self.rank < 0:
            self.rank = self.dim
        if self.delay < 0 or np.min(self.batch) < 1:
            raise InputError(f"delay must be at least 0 and batch at least 1, got {self.delay} and {self.batch}")

    @property
    def delayed(self) -> bool:
        """Whether some choice is made before the last one's reward is known."""
        return self.delay > 0 or self.batch != 1

    @property
    def dueling(self) -> bool:
        """Whether each action is a pair of items."""
        return self.action.name == "pairs"

    def history(self, *, rows: int | None = None) -> History:
        """An empty history: counts per arm if the arms are fixed and finite, else a buffer of rows.

        Args:
            rows: Asks for a buffer with room for only this many feedbacks, such as those of a warm-up.
        """
        return self.action.history(self, rows)

    def by_item(self) -> "Problem":
        """The problem for a policy that ignores the features: its history then has a row for each item."""
        if self.n_items is None:
            return self
        return dataclasses.replace(self, arms=FiniteArms(jnp.zeros((self.n_items, self.dim))))

    def for_sets(self) -> "Problem":
        """The problem with the family whose likelihood gives valid confidence sets, which is usually its own."""
        return dataclasses.replace(self, family=self.family.dominating_family)


class Schedule(NamedTuple):
    """When a problem's rewards reach the policy: each is known after its delay, and handed over as a batch ends."""

    problem: Problem

    def _ends(self) -> np.ndarray:
        """Those that were listed and come before the horizon, after a 0."""
        assert isinstance(self.problem.batch, tuple)
        return np.array([0, *(end for end in self.problem.batch if end < self.problem.horizon)], np.int32)

    @property
    def n_batches(self) -> int:
        if isinstance(self.problem.batch, tuple):
            return len(self._ends())
        return math.ceil(self.problem.horizon / self.problem.batch)

    def last_end(self, t: Array) -> Array:
        """The last round before t that ended a batch, or 0."""
        if not isinstance(self.problem.batch, tuple):
            return (t - 1) // self.problem.batch * self.problem.batch
        return jnp.where(self._ends() < t, self._ends(), 0).max()

    def handed_over(self, t: Array) -> Array:
        """Where the delay is fixed, how many rewards the policy has when it chooses in round t."""
        return jnp.maximum(self.last_end(t) - self.problem.delay, 0)

    def known_after(self, t: Array, key: PRNGKeyArray) -> Array:
        """The round at whose end the reward of round t is known."""
        delay = self.problem.delay
        if self.problem.delay_sampler is None:
            return t + delay
        with jax.enable_x64(False):  # or a run in float64 would draw other delays than one in float32
            drawn = jnp.asarray(self.problem.delay_sampler(key))
        return t + jnp.clip(jnp.fmin(drawn, delay).astype(jnp.int32), 0, delay)

    def most_owed(self) -> int:
        """How many rewards must be kept at once. None is kept for a delivery that never comes."""
        problem = self.problem
        if not isinstance(problem.batch, tuple):
            longest = problem.batch if problem.batch < problem.horizon else 0
        else:
            longest = max((later - end for end, later in itertools.pairwise(self._ends().tolist())), default=0)
        is_too_late = problem.delay_sampler is None and problem.delay + 1 >= problem.horizon
        return 1 if longest == 0 or is_too_late else min(problem.delay + longest, problem.horizon)
