"""Zhang, Yang, Jin, Xiao and Zhou (2016)."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.online.steps import OnlineNewton
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import Constants, check_kappa
from glbjax.protocol.matrices import projected_step


class OL2M(Policy):
    """Optimism around an online Newton learner that assumes the worst curvature (Zhang et al. 2016).

    With b = 1/(2(1 + exp S)), each pull adds b/2·x xᵀ to the matrix.

    It projects in the matrix's norm, as the paper does. Later code by others rescales instead.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius of the confidence set. 1 is the paper's value, and less explores less.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is 1.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope("Zhang et al. (2016)", "K·d² + d³", scope.BERNOULLI, scope.FINITE)
    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> OnlineNewton:
        return OnlineNewton.start(problem.dim)

    def select(
        self, problem: Problem, state: OnlineNewton, observation: Observation, key: PRNGKeyArray
    ) -> tuple[OnlineNewton, Decision]:
        return state, Decision(arm=self.confidence_set(problem, state).best(observation.arms, key))

    def update(self, problem: Problem, state: OnlineNewton, feedback: Feedback, key: PRNGKeyArray) -> OnlineNewton:
        x = feedback.arm.features
        theta = state.estimate.theta
        gram = state.gram.add(x, _least_curvature(problem) / 2)
        error = problem.family.residual(x @ theta, feedback.count, feedback.reward)
        moved = projected_step(theta, error * x, gram.matrix(self._ridge(problem)), jnp.asarray(problem.norm_bound))
        return OnlineNewton(moved, gram)

    def confidence_set(self, problem: Problem, state: OnlineNewton) -> Ellipsoid:
        ridge = self._ridge(problem)
        bound = Constants.of(problem).bound
        b = _least_curvature(problem)
        n = state.gram.t - 1
        levels = jnp.maximum(jnp.ceil(2 * jnp.log2(n) - 1e-5), 1)  # a power of two must not round up
        tau = jnp.log(2 * levels * n**2 / self.delta)
        growth = 8 * bound + (8 / b + 16 * bound / 3) * tau + 2 / b * state.gram.volume(ridge)
        gamma = ridge * problem.norm_bound**2 + jnp.where(n > 0, growth, 0)
        return Ellipsoid(state.estimate.theta, state.gram.matrix(ridge), self.scale * jnp.sqrt(gamma))

    def _ridge(self, problem: Problem) -> Array:
        constants = Constants.of(problem)
        return constants.paper_ridge(self.ridge, 1.0) * constants.unit


def _least_curvature(problem: Problem) -> Array:
    """The paper's b."""
    return 1 / (2 * (1 + jnp.exp(Constants.of(problem).bound)))
