"""Random arms, now and then."""

from typing import ClassVar

import jax
import optax
from jaxtyping import Array, PRNGKeyArray

from glbjax.core import scope
from glbjax.core.arms import Arm
from glbjax.core.records import Observation, Problem
from glbjax.families import samplers
from glbjax.policies.dithering import Dithering


class EpsilonGreedy(Dithering):
    """Plays a random arm with chance scale / t^decay, and otherwise as `Greedy`, whose keywords it also takes."""

    __init__ = Dithering.__init__
    _scope: ClassVar = scope.Scope("", "fit")

    def arm(self, problem: Problem, observation: Observation, theta: Array, key: PRNGKeyArray) -> Arm:
        arms, (coin_key, arm_key) = observation.arms, jax.random.split(key)
        explore = samplers.uniform(coin_key, ()) <= self.level(observation.t)
        return optax.tree.where(explore, arms.random(arm_key), arms.best(theta, arm_key))
