"""Given arms for each round."""

from typing import ClassVar

import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray

from glbjax.envs.arrays import GivenArms
from glbjax.protocol import InputError, Instance


def _round_of(sequence: Array, t: Array, key: PRNGKeyArray) -> Array:
    return sequence[t - 1]


class ArmSequence(GivenArms):
    """A given arm set for each round, the same for every seed.

    Args:
        arms: Features, of shape (rounds, arms, dim). The horizon may not exceed `rounds`.
        theta: theta*, of shape (dim,).
        family: The reward family.
        norm_bound: The bound on the norm of theta* that policies are told; by default the true norm.
    """

    __init__ = GivenArms.__init__  # or a type checker would expect the fields as arguments
    _axes: ClassVar[tuple[str, ...]] = ("round", "arm")

    def check(self, horizon: int) -> None:
        if horizon > len(self.arms):
            raise InputError(f"the horizon is {horizon:,}, but the ArmSequence has only {len(self.arms):,} rounds")

    def instance(self, key: PRNGKeyArray) -> Instance:
        return self._instance(Partial(_round_of, jnp.asarray(self.arms)))
