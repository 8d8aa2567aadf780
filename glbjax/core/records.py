"""What passes between an environment and a policy in a round. The records take keywords only, so that they can grow."""

from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
from jaxtyping import Array, Int

from glbjax.core.arms import Arm, ArmSet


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
