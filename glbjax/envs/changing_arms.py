"""New arms in each round."""

from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray

from glbjax.core.environment import Instance
from glbjax.envs.sampled import SampledArms


def _fresh(env: SampledArms, t: Array, key: PRNGKeyArray) -> Array:
    return env._draw_arms(key)


class ChangingArms(SampledArms):
    """Arms that are drawn afresh in each round. The keywords are those of `RandomArms`."""

    __init__ = SampledArms.__init__  # or a type checker would expect the fields as arguments

    def instance(self, key: PRNGKeyArray) -> Instance:
        return self._instance(key, Partial(_fresh, self), self._rank)
