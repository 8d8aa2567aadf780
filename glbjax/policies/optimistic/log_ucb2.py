"""The second policy of Faury et al. (2020)."""

from jaxtyping import PRNGKeyArray

from glbjax.policies.parts.widened import Widened, ridge_and_radius
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope, widths
from glbjax.protocol.constants import Constants, check_kappa


class LogUCB2(Policy):
    """The fitted mean plus a bonus in which kappa enters only at the second order (Faury et al. 2020).

    With `OFULog`'s lambda and gamma, the index is mean(z) + (2 + 4S)·mean'(z)·gamma·‖x‖ + (1 + 2S)·kappa·gamma²·‖x‖²,
    at z = x·theta. The first norm is that of the inverse Hessian at theta, and the second that of the inverse of
    kappa·lambda·I + Σ x xᵀ.

    The paper projects the fit onto a set with a constraint for each past round, which is not a convex problem. Here
    theta is the fit within the norm bound, so the paper's proof does not cover it.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies gamma.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is d·ln(1 + t).
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    paper_scope = scope.Scope("Faury et al. (2020)", "fit", scope.BERNOULLI, scope.FINITE)
    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> Widened:
        return Widened.start(problem)

    def select(
        self, problem: Problem, state: Widened, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Widened, Decision]:
        constants = Constants.of(problem)
        paper_ridge, gamma = ridge_and_radius(problem, self.ridge, self.delta, state.gram.t)
        ridge = paper_ridge * constants.unit
        state = state._replace(fit=state.history.fit(problem, state.fit, ridge=ridge, norm_bound=problem.norm_bound))

        rows = observation.arms.rows
        z = rows @ state.fit.theta
        first_order = problem.family.curvature(z) * self.confidence_set(problem, state).widths(rows)
        width = self.scale * gamma * widths(state.gram.matrix(constants.kappa * ridge), rows)
        second_order = (1 + 2 * constants.bound) * constants.kappa * width**2
        scores = problem.family.mean(z) + first_order + second_order
        return state, Decision(arm=observation.arms.argmax(scores, key))

    def update(self, problem: Problem, state: Widened, feedback: Feedback, key: PRNGKeyArray) -> Widened:
        return state.add(feedback)

    def confidence_set(self, problem: Problem, state: Widened) -> Ellipsoid:
        constants = Constants.of(problem)
        ridge, gamma = ridge_and_radius(problem, self.ridge, self.delta, state.gram.t)
        hessian = state.history.hessian(problem, state.fit.theta, ridge=ridge * constants.unit)
        return Ellipsoid(state.fit.theta, hessian, self.scale * (2 + 4 * constants.bound) * gamma)
