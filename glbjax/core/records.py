"""What environments and policies tell each other. The records take keywords only, so that they can gain fields."""

from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
from jaxtyping import Array, ArrayLike, Int

from glbjax.core.arms import Arm, ArmSet, FiniteArms
from glbjax.core.buffer import RowBuffer
from glbjax.core.counts import Counts
from glbjax.core.history import History
from glbjax.errors import InputError
from glbjax.families.base import Family


class Problem(eqx.Module):
    """All that a policy knows in advance. It is passed to each method: kept in a state, it would be copied per seed.

    Attributes:
        family: The reward family.
        dim: The number of features.
        horizon: The number of rounds.
        norm_bound: S, the stated bound on the norm of theta*.
        arm_bound: A bound on the norm of every arm.
        arms: The arm set if it is the same in every round, else None.
        capacity: The most feedbacks that a history must hold; by default the horizon.
        rank: The dimension of the span of all the arms; by default `dim`.
    """

    _: KW_ONLY
    family: Family
    dim: int = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    norm_bound: ArrayLike
    arm_bound: ArrayLike
    arms: ArmSet | None = None
    capacity: int = eqx.field(static=True, default=-1)
    rank: int = eqx.field(static=True, default=-1)
    _jumping: bool = eqx.field(static=True, default=False, repr=False)

    def __post_init__(self) -> None:
        self.capacity = self.horizon if self.capacity < 0 else self.capacity
        self.rank = self.dim if self.rank < 0 else self.rank

    def history(self) -> History:
        """An empty history: counts per arm if the arms are fixed and finite, else a buffer of rows."""
        if isinstance(self.arms, FiniteArms):
            return Counts.empty(len(self.arms.rows))
        if self.capacity < self.horizon and not self._jumping:
            raise InputError(f"a history with capacity {self.capacity:,} cannot hold {self.horizon:,} rounds")
        return RowBuffer.empty(self.dim, self.capacity)


class Observation(eqx.Module):
    """The round `t`, counted from 1, and the `arms` on offer in it."""

    _: KW_ONLY
    t: Int[Array, ""]
    arms: ArmSet


class Decision(eqx.Module):
    """The chosen `arm`, and a `memo`: any pytree of arrays, which comes back with this arm's reward."""

    _: KW_ONLY
    arm: Arm
    memo: Any = None


class Feedback(eqx.Module):
    """The `reward` summed over `count` pulls of the `arm` chosen in round `t`, with that decision's `memo`."""

    _: KW_ONLY
    arm: Arm
    reward: Array
    count: Array
    t: Int[Array, ""]
    memo: Any = None
