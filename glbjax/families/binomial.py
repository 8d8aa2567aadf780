"""Successes out of a fixed number of trials."""

import equinox as eqx
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax.families import samplers
from glbjax.families.logistic import Logistic, rarer


class Binomial(Logistic):
    """Successes in `trials` trials, at most 10,000, each of chance 1 / (1 + exp(-z)).

    It extends `Logistic` to share the formulas of psi with the other families that have this mean.

    Args:
        trials: The number of trials in each reward, from 1 to 10,000.
    """

    trials: int = eqx.field(static=True)

    def __init__(self, trials: int) -> None:
        self.trials = validation.integer("trials", trials, minimum=1, maximum=10_000)

    @property
    def _trials(self) -> int:
        return self.trials

    @property
    def subgaussian_scale(self) -> float:
        return self.trials**0.5 / 2

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        return samplers.binomial(key, self.trials, rarer(z), z > 0)

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        return samplers.long_binomial(key, count * self.trials, rarer(z), z > 0)
