"""Lee, Yun and Jun (AISTATS 2024)."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array

from glbjax.core import scope
from glbjax.core.records import Problem
from glbjax.policies.parts.optimism import OptimisticPolicy, State


class OFULogPlus(OptimisticPolicy):
    """OFUGLB's forerunner for Bernoulli rewards, with a larger radius (Lee, Yun and Jun, AISTATS 2024).

    After n pulls the threshold is 10d·ln(e + S·n/(2d)) + 2(e - 2 + S)·ln(1/delta), as in the authors' code, with
    S·X in place of S for arms of norm up to X. `delta` and `scale` are as for `OFUGLB`.
    """

    __init__ = OptimisticPolicy.__init__
    _scope: ClassVar = scope.Scope("Lee, Yun and Jun (AISTATS 2024)", "fit + plan", scope.BERNOULLI, scope.FINITE)

    def threshold(self, problem: Problem, state: State) -> Array:
        dim, reach = problem.dim, problem.norm_bound * problem.arm_bound
        growth = 10 * dim * jnp.log(math.e + state.pulls.value * reach / (2 * dim))
        return growth - jnp.log(self.delta) * 2 * (math.e - 2 + reach)
