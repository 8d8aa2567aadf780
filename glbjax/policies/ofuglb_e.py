"""The ellipsoidal form of Lee, Yun and Jun (2024)."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array

from glbjax.core import scope
from glbjax.core.records import Observation, Problem
from glbjax.core.sets import Ellipsoid
from glbjax.policies.parts.optimism import LikelihoodRatioPolicy, State, valid_model


class OFUGLBe(LikelihoodRatioPolicy):
    """Optimism over an ellipsoid that holds OFUGLB's set: cheaper, with more regret (Lee, Yun and Jun 2024).

    With k = 1 + M·S·X for arms of norm up to X, the index is x·center + scale·gamma·‖x‖ in the norm of H⁻¹. Here
    gamma² = 2k·(1 + beta²), and H is the Hessian at the centre with the ridge k/(2S²). The index ignores the norm
    bound. The keywords are those of `OFUGLB`.
    """

    __init__ = LikelihoodRatioPolicy.__init__
    _costly: ClassVar[bool] = False
    _scope: ClassVar = scope.Scope("Lee, Yun and Jun (2024)", "fit", scope.WHOLE_LINE, scope.FINITE)

    def confidence_set(self, problem: Problem, state: State) -> Ellipsoid:
        problem = valid_model(problem)
        k = 1 + problem.family.self_concordance * problem.norm_bound * problem.arm_bound
        hessian = state.history.hessian(problem, state.center.theta, ridge=k / (2 * problem.norm_bound**2))
        return Ellipsoid(state.center.theta, hessian, self.scale * jnp.sqrt((1 + state.threshold) * 2 * k))

    def scores(self, problem: Problem, state: State, observation: Observation) -> tuple[State, Array]:
        ellipsoid, rows = self.confidence_set(problem, state), observation.arms.rows
        return state, rows @ ellipsoid.center + ellipsoid.widths(rows)
