"""A new fixed-arm problem for each seed."""

import jax
from jaxtyping import PRNGKeyArray

from glbjax.envs.sampled import SampledArms
from glbjax.protocol import FiniteArms, Instance


class RandomArms(SampledArms):
    """Arms that are drawn once for each seed, and then stay.

    Args:
        dim: The number of drawn features.
        n_arms: The number of arms.
        family: The reward family.
        theta: theta*, of shape (dim,), for every seed.
        theta_norm: Instead of `theta`, its norm: each seed draws a direction.
        norm_bound: The bound on the norm of theta* that policies are told; by default the true norm.
        intercept: Puts a constant feature first, with this true coefficient. The problem then has dim + 1 features.
        sampler: "ball" or "sphere" for uniform arms, or a JAX function (key, n_arms, dim) -> rows.
        arm_bound: With a sampler function, a bound on the norm of its rows.
    """

    __init__ = SampledArms.__init__  # or a type checker would expect the fields as arguments

    def instance(self, key: PRNGKeyArray) -> Instance:
        arms = FiniteArms(self._draw_arms(jax.random.fold_in(key, 1)))
        return self._instance(key, arms, min(self._rank, self.n_arms))
