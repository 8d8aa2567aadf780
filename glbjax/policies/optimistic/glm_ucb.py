"""Filippi, Cappé, Garivier and Szepesvári (2010)."""

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax.policies.parts.widened import Widened, most_promising
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import Constants, check_kappa, noise_scale


class GLMUCB(Policy):
    """The fitted mean plus a width that pays for the worst curvature (Filippi et al. 2010).

    The index is mean(x·theta) + rho·‖x‖, in the norm of the inverse of V = kappa·lambda·I + Σ x xᵀ, with rho =
    2L·kappa·(S·√(lambda/kappa) + sigma·√(d·ln((1 + t/(kappa·lambda))/delta))) and lambda = 1.

    This is the regularised form of Faury's thesis, since the paper's fit does not exist on separable data. The fit is
    over the ball. That equals the paper's when it lies inside, replaces its non-convex projection when not, and keeps
    the guarantee.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the width of the confidence bound. 1 is the paper's value, and less explores less.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is 1.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope("Filippi et al. (2010)", "fit", scope.WHOLE_LINE, scope.FINITE, scope.SUBGAUSSIAN)
    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> Widened:
        return Widened.start(problem)

    def select(
        self, problem: Problem, state: Widened, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Widened, Decision]:
        constants = Constants.of(problem)
        # The paper's loss has g = 1.
        ridge = constants.paper_ridge(self.ridge, 1.0) * constants.unit / problem.family.dispersion
        state = state._replace(fit=state.history.fit(problem, state.fit, ridge=ridge, norm_bound=problem.norm_bound))
        return state, Decision(arm=most_promising(problem, self.confidence_set(problem, state), observation.arms, key))

    def update(self, problem: Problem, state: Widened, feedback: Feedback, key: PRNGKeyArray) -> Widened:
        return state.add(feedback)

    def confidence_set(self, problem: Problem, state: Widened) -> Ellipsoid:
        constants = Constants.of(problem)
        kappa = constants.kappa
        ridge = constants.paper_ridge(self.ridge, 1.0)
        log = jnp.log((1 + state.gram.t / (kappa * ridge)) / self.delta)
        noise = noise_scale(problem) * jnp.sqrt(problem.dim * log)
        radius = 2 * kappa * (constants.bound * jnp.sqrt(ridge / kappa) + noise)
        return Ellipsoid(state.fit.theta, state.gram.matrix(kappa * ridge * constants.unit), self.scale * radius)
