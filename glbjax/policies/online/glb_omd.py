"""Zhang, Xu, Zhao and Sugiyama (2025)."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.online.steps import OnlineNewton
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import Constants, check_bounds


class GLBOMD(Policy):
    """Optimism around one step of online mirror descent for each reward (Zhang, Xu, Zhao and Sugiyama 2025).

    The step size is eta = 1 + M·S, and lambda = max(14d·eta·M², 6·eta·M·S·L/g, 1). `variant="code"` has lambda = d, as
    in the paper's synthetic figures. The squared radius is 4·lambda·S² + 2·eta·ln(1/delta) + d·(6·eta² + eta)·ln(1 +
    L·t/(lambda·g)). It agrees with another group's port, Gary-CF/minimal-bandit-platform at commit 2c652ec, in its form
    with the factor t.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius of the confidence set. 1 is the paper's value, and less explores less.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is the value above.
        variant: "paper" for the constants of the proof, or "code" for those of the authors' code, which carry no
            guarantee.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    variant: str = fields.variant()
    proven_settings = {"scale": 1, "variant": "paper"}
    paper_scope = scope.Scope("Zhang, Xu, Zhao and Sugiyama (2025)", "K·d² + d³", scope.WHOLE_LINE, scope.FINITE)
    check = check_bounds

    def init(self, problem: Problem, key: PRNGKeyArray) -> OnlineNewton:
        return OnlineNewton.start(problem.dim)

    def select(
        self, problem: Problem, state: OnlineNewton, observation: Observation, key: PRNGKeyArray
    ) -> tuple[OnlineNewton, Decision]:
        return state, Decision(arm=self.confidence_set(problem, state).best(observation.arms, key))

    def update(self, problem: Problem, state: OnlineNewton, feedback: Feedback, key: PRNGKeyArray) -> OnlineNewton:
        problem = problem.for_sets()
        eta, ridge = self._eta_and_ridge(problem)
        return state.mirrored(problem, feedback, eta, ridge * Constants.of(problem).unit)

    def confidence_set(self, problem: Problem, state: OnlineNewton) -> Ellipsoid:
        problem = problem.for_sets()
        constants = Constants.of(problem)
        eta, ridge = self._eta_and_ridge(problem)
        volume = problem.dim * jnp.log1p(constants.curvature * state.gram.t / (ridge * problem.family.dispersion))
        beta = 4 * ridge * constants.bound**2 - 2 * eta * jnp.log(self.delta) + (6 * eta**2 + eta) * volume
        return Ellipsoid(state.estimate.theta, state.gram.matrix(ridge * constants.unit), self.scale * jnp.sqrt(beta))

    def _eta_and_ridge(self, problem: Problem) -> tuple[Array, Array]:
        """The step size, and lambda in the paper's units."""
        constants = Constants.of(problem)
        concordance = problem.family.concordance_within(constants.bound)
        eta = 1 + concordance * constants.bound
        if self.variant == "code":
            return eta, constants.paper_ridge(self.ridge, problem.dim)
        for_dimension = 14 * problem.dim * concordance**2
        for_curvature = 6 * concordance * constants.bound * constants.curvature / problem.family.dispersion
        proven = jnp.maximum(eta * jnp.maximum(for_dimension, for_curvature), 1)
        return eta, constants.paper_ridge(self.ridge, proven)
