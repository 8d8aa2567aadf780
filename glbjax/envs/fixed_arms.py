"""One given problem for every seed."""

from typing import ClassVar

from jaxtyping import PRNGKeyArray

from glbjax.envs.arrays import GivenArms
from glbjax.protocol import FiniteArms, Instance


class FixedArms(GivenArms):
    """The same arms and theta* in every round and for every seed.

    Args:
        arms: Features, of shape (arms, dim), of any norm.
        theta: theta*, of shape (dim,).
        family: The reward family.
        norm_bound: The bound on the norm of theta* that policies are told; by default the true norm.
    """

    __init__ = GivenArms.__init__  # or a type checker would expect the fields as arguments
    _axes: ClassVar[tuple[str, ...]] = ("arm",)

    def instance(self, key: PRNGKeyArray) -> Instance:
        return self._instance(FiniteArms(self.arms))
