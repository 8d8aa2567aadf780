"""A softmax over the estimated means."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax._backend import keys
from glbjax.core import scope
from glbjax.core.arms import Arm
from glbjax.core.records import Observation, Problem
from glbjax.policies.dithering import Dithering


class Boltzmann(Dithering):
    """Plays each arm with a chance proportional to exp(its fitted mean / temperature).

    The temperature is scale / t^decay, in units of reward. The other keywords are those of `Greedy`.
    """

    __init__ = Dithering.__init__
    _scope: ClassVar = scope.Scope("", "fit", arms=scope.FINITE._replace(reason="it needs a finite set of arms"))

    def arm(self, problem: Problem, observation: Observation, theta: Array, key: PRNGKeyArray) -> Arm:
        z, (noise_key, tie_key) = observation.arms.rows @ theta, jax.random.split(key)
        # Past the edge of a half-line, the mean has grown without bound.
        means = jnp.where(problem.family.half_line & (z >= 0), jnp.inf, problem.family.mean(z))
        noise = jax.random.gumbel(keys.fast(noise_key), z.shape)
        return observation.arms.argmax(means + self.level(observation.t) * noise, tie_key)
