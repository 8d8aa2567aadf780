"""Lee and Oh (2026)."""

import math

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.drift.discounting import from_changes
from glbjax.policies.online.steps import OnlineNewton
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import Constants, check_kappa


class DOMDGLB(Policy):
    """`GLBOMD` whose matrix is discounted before each step, so that it follows a moving theta* (Lee and Oh 2026).

    The step size is eta = 1 + S, and lambda = max(1.5·eta·S, 48·eta·d/7, 1/kappa). With N for the sum of the weights,
    the squared radius is 4·lambda·S² + 10·eta·ln(π²t²/(3·delta)) + d·(6·eta² + eta)·ln(1 + N/(4·lambda·d)). These
    follow another group's port, and are unconfirmed: they were not checked against the paper. The default discount is
    `SCDGLUCB`'s.

    Args:
        discount: The factor by which each old reward's weight shrinks in a round, up to 1. The default is described
            above.
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius of the confidence set. 1 is the paper's value, and less explores less.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is the value above.
    """

    discount: float | None = fields.share("discount", None)
    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    paper_scope = scope.Scope("Lee and Oh (2026)", "K·d² + d³", scope.BERNOULLI, scope.FINITE)
    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> OnlineNewton:
        return OnlineNewton.start(problem.dim)

    def select(
        self, problem: Problem, state: OnlineNewton, observation: Observation, key: PRNGKeyArray
    ) -> tuple[OnlineNewton, Decision]:
        return state, Decision(arm=self.confidence_set(problem, state).best(observation.arms, key))

    def update(self, problem: Problem, state: OnlineNewton, feedback: Feedback, key: PRNGKeyArray) -> OnlineNewton:
        constants = Constants.of(problem)
        state = state._replace(gram=state.gram.scaled(from_changes(problem, self.discount)))
        return state.mirrored(problem, feedback, 1 + constants.bound, self._ridge(problem) * constants.unit)

    def confidence_set(self, problem: Problem, state: OnlineNewton) -> Ellipsoid:
        constants = Constants.of(problem)
        eta = 1 + constants.bound
        ridge = self._ridge(problem)
        discount = from_changes(problem, self.discount)
        steps = state.gram.pulls
        weights = jnp.where(discount < 1, (1 - discount ** steps.astype(float)) / (1 - discount), steps)
        noise = 10 * eta * jnp.log(math.pi**2 * state.gram.t**2 / (3 * self.delta))
        volume = problem.dim * (6 * eta**2 + eta) * jnp.log1p(weights / (4 * ridge * problem.dim))
        radius = jnp.sqrt(4 * ridge * constants.bound**2 + noise + volume)
        return Ellipsoid(state.estimate.theta, state.gram.matrix(ridge * constants.unit), self.scale * radius)

    def _ridge(self, problem: Problem) -> Array:
        """The paper's lambda."""
        constants = Constants.of(problem)
        proven = (1 + constants.bound) * jnp.maximum(1.5 * constants.bound, 48 * problem.dim / 7)
        return constants.paper_ridge(self.ridge, jnp.maximum(proven, 1 / constants.kappa))
