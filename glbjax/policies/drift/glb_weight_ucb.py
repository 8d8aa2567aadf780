"""Wang, Zhao and Zhou (2023)."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.drift.discounting import Weighted, from_path_length
from glbjax.policies.parts.widened import most_promising
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import Constants, check_kappa, noise_scale


class GLBWeightUCB(Policy):
    """`GLMUCB` with old rewards discounted (Wang, Zhao and Zhou 2023).

    Round s has the weight discount^(t - 1 - s), and N sums the squared weights. The index is mean(x·theta) + rho·‖x‖,
    in the norm of the inverse of kappa·lambda·I + Σ w x xᵀ, with lambda = d·kappa and rho = 2L·kappa·(S·√(lambda/kappa)
    + sigma·√(2·ln(1/delta) + d·ln(1 + N/(kappa·lambda·d)))). The fit is over the ball, in place of the paper's
    projection.

    By default the discount is 1 - √(P/(kappa·d·T)), for the path length P, as in the authors' code. That code also has
    sigma = 1 and delta = 1/(2T).

    Args:
        discount: The factor by which each old reward's weight shrinks in a round, up to 1. The default is described
            above.
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the width of the confidence bound. 1 is the paper's value, and less explores less.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is d·kappa.
    """

    discount: float | None = fields.share("discount", None)
    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    paper_scope = scope.Scope("Wang, Zhao and Zhou (2023)", "fit", scope.WHOLE_LINE, scope.FINITE, scope.SUBGAUSSIAN)
    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> Weighted:
        return Weighted.start(problem)

    def select(
        self, problem: Problem, state: Weighted, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Weighted, Decision]:
        state = state.at_choice(observation.t, self._discount(problem))
        ridge = self._ridge(problem) * Constants.of(problem).unit / problem.family.dispersion
        state = state._replace(fit=state.history.fit(problem, state.fit, ridge=ridge, norm_bound=problem.norm_bound))
        return state, Decision(arm=most_promising(problem, self.confidence_set(problem, state), observation.arms, key))

    def update(self, problem: Problem, state: Weighted, feedback: Feedback, key: PRNGKeyArray) -> Weighted:
        return state.add(feedback, self._discount(problem))

    def confidence_set(self, problem: Problem, state: Weighted) -> Ellipsoid:
        constants = Constants.of(problem)
        kappa = constants.kappa
        ridge = self._ridge(problem)
        volume = problem.dim * jnp.log1p(state.squares / (kappa * ridge * problem.dim))
        noise = noise_scale(problem) * jnp.sqrt(volume - 2 * jnp.log(self.delta))
        radius = 2 * kappa * (constants.bound * jnp.sqrt(ridge / kappa) + noise)
        return Ellipsoid(state.fit.theta, state.gram.matrix(kappa * ridge * constants.unit), self.scale * radius)

    def _ridge(self, problem: Problem) -> Array:
        """The paper's lambda."""
        constants = Constants.of(problem)
        return constants.paper_ridge(self.ridge, problem.dim * constants.kappa)

    def _discount(self, problem: Problem) -> Array:
        return from_path_length(problem, self.discount, Constants.of(problem).kappa)
