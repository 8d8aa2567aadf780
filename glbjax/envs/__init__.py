"""Bandit problems. `glbjax.protocol` has the parts for writing another."""

from glbjax.envs.arm_sequence import ArmSequence
from glbjax.envs.changing_arms import ChangingArms
from glbjax.envs.classification import Classification
from glbjax.envs.contextual import Contextual
from glbjax.envs.delayed import Delayed
from glbjax.envs.drifting import Drifting
from glbjax.envs.dueling import Dueling
from glbjax.envs.fixed_arms import FixedArms
from glbjax.envs.given_means import GivenMeans
from glbjax.envs.piecewise import Piecewise
from glbjax.envs.random_arms import RandomArms
from glbjax.envs.rotating import Rotating
from glbjax.envs.unit_ball import UnitBall

__all__ = [
    "ArmSequence",
    "ChangingArms",
    "Classification",
    "Contextual",
    "Delayed",
    "Drifting",
    "Dueling",
    "FixedArms",
    "GivenMeans",
    "Piecewise",
    "RandomArms",
    "Rotating",
    "UnitBall",
]
