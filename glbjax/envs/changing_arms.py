"""New arms in each round."""

from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray

from glbjax.envs.sampled import SampledArms
from glbjax.protocol import Instance


def _fresh(env: SampledArms, t: Array, key: PRNGKeyArray) -> Array:
    return env._draw_arms(key)


class ChangingArms(SampledArms):
    """Arms that are drawn afresh in each round.

    Args:
        dim: The number of drawn features.
        n_arms: The number of arms in each round.
        family: The reward family.
        theta: theta*, of shape (dim,), for every seed.
        theta_norm: Instead of `theta`, its norm: each seed draws a direction.
        norm_bound: The bound on the norm of theta* that policies are told; by default the true norm.
        intercept: Puts a constant feature first, with this true coefficient. The problem then has dim + 1 features.
        sampler: "ball" or "sphere" for uniform arms, or a JAX function of (key, n_arms, dim) that gives rows of shape
            (n_arms, dim).
        arm_bound: With a sampler function, a bound on the norm of its rows.
    """

    __init__ = SampledArms.__init__  # or a type checker would expect the fields as arguments

    def instance(self, key: PRNGKeyArray) -> Instance:
        return self._instance(key, Partial(_fresh, self), self._rank)
