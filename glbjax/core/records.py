"""What passes between an environment and a policy in a round. The records take keywords only, so that they can grow."""

from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
from jaxtyping import Array, Int

from glbjax.core.arms import Arm, ArmSet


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
        arm: The arm that was pulled. Its `features` have shape (dim,).
        reward: The sum of the rewards of `count` pulls, as one number.
        count: The number of pulls, which is 1 unless the run jumps.
        t: The round in which the arm was chosen, counted from 1.
        memo: The memo of that round's decision.
        from_log: Whether it is a row of a past log, which `gb.Agent.learn` hands over between the rounds.
    """

    _: KW_ONLY
    arm: Arm
    reward: Array
    count: Array
    t: Int[Array, ""]
    memo: Any = None
    from_log: bool = eqx.field(static=True, default=False)
