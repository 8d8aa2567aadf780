"""Di, He and Gu (2025)."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.duels import duels
from glbjax.policies.parts.widened import Widened
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope, widths
from glbjax.protocol.constants import Constants, check_kappa


class RCDB(Policy):
    """`MaxPairUCB` for labels that an adversary may flip (Di, He and Gu 2025).

    A duel with the difference z gets the weight min(1, alpha/‖z‖), in the fit and in the matrix V = ridge·I + Σ w z zᵀ
    whose inverse gives the norm. So a surprising duel counts for less. Here alpha = √(d·kappa)/C, and the fit is within
    the norm bound. The radius is √ridge·S + kappa·(alpha·C + √(2·ln(1/delta) + ln det(V/ridge))/2), which is derived by
    this project.

    That radius is very wide, so tune `scale`.

    Args:
        flips: C, the most labels that may be flipped. At 0 every weight is 1.
        delta: The probability that the set misses theta*.
        scale: Multiplies the radius.
        ridge: By default 1/S². That value is unconfirmed: it was not checked against the paper.
    """

    flips: float = fields.nonnegative("flips", 0.0)
    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    plays = ("pairs",)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope("Di, He and Gu (2025)", "fit + K²·d", scope.BERNOULLI)
    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> Widened:
        return Widened.start(problem)

    def select(
        self, problem: Problem, state: Widened, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Widened, Decision]:
        ridge = self._ridge(problem) / Constants.of(problem).kappa
        state = state._replace(fit=state.history.fit(problem, state.fit, ridge=ridge, norm_bound=problem.norm_bound))
        pair = duels.most_optimistic_pair(duels.pairs_of(observation), self.confidence_set(problem, state), key)
        return state, Decision(arm=pair)

    def update(self, problem: Problem, state: Widened, feedback: Feedback, key: PRNGKeyArray) -> Widened:
        width = widths(state.gram.matrix(self._ridge(problem)), feedback.arm.features)
        return state.add(feedback, jnp.minimum(1, self._allowance(problem) / (self.flips * width)))

    def confidence_set(self, problem: Problem, state: Widened) -> Ellipsoid:
        ridge = self._ridge(problem)
        corruption = jnp.where(self.flips > 0, self._allowance(problem), 0)
        noise = jnp.sqrt(state.gram.volume(ridge) - 2 * jnp.log(self.delta)) / 2
        radius = jnp.sqrt(ridge) * problem.norm_bound + Constants.of(problem).kappa * (corruption + noise)
        return Ellipsoid(state.fit.theta, state.gram.matrix(ridge), self.scale * radius)

    def _ridge(self, problem: Problem) -> Array:
        return jnp.asarray(problem.norm_bound**-2.0 if self.ridge is None else self.ridge, float)

    def _allowance(self, problem: Problem) -> Array:
        """alpha·C."""
        return jnp.sqrt(problem.dim * Constants.of(problem).kappa)
