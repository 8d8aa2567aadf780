"""What passes between an environment and a policy in a round. The records take keywords only, so that they can grow."""

import enum
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
from jaxtyping import Array, Int

from glbjax.protocol.arms import Arm, ArmSet


class Observation(eqx.Module):
    """What `select` is shown in a round.

    Attributes:
        t: The round, counted from 1.
        arms: The set of arms on offer in it.
    """

    _: KW_ONLY
    t: Int[Array, ""]
    arms: ArmSet


class Decision(eqx.Module):
    """What `select` returns beside the policy's state.

    Attributes:
        arm: The chosen arm, as a method of the arm set returned it.
        memo: Any pytree of arrays. It comes back in the feedback for this arm.
    """

    _: KW_ONLY
    arm: Arm
    memo: Any = None


class Feedback(eqx.Module):
    """What `update` is told of an earlier decision.

    Attributes:
        arm: The arm that was pulled. For a single arm, its `features` have shape (dim,).
        reward: The sum of the rewards of `count` pulls, as one number. For other kinds of action it is the outcome,
            which may be any pytree of arrays.
        count: The number of pulls, which is 1 unless the run jumps.
        t: The round in which the arm was chosen, counted from 1.
        memo: The memo of that round's decision.
        from_log: Whether it is a row of a past log, which `gb.Agent.learn` hands over between the rounds.
    """

    _: KW_ONLY
    arm: Arm
    reward: Any
    count: Array
    t: Int[Array, ""]
    memo: Any = None
    from_log: bool = eqx.field(static=True, default=False)


class Failure(enum.IntEnum):
    """The values of `failure_cause`. If a round has several faults, it is given the first of this list."""

    NONE = 0
    FIT = 1
    """A solve did not converge."""
    STATE = 2
    """An array of the policy's state became NaN or +inf, which it was not at the start."""
    SCORE = 3
    """The arm was chosen from a score or a theta that was not finite."""
    ARM = 4
    """The arm was not on offer, or its regret was not finite."""
    REWARD = 5
    """The reward was not finite, or lay outside the family's range."""
