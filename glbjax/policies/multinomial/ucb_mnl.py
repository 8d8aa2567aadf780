"""Oh and Iyengar (2021)."""

from jaxtyping import PRNGKeyArray

from glbjax.policies.multinomial.design_matrix import Offered
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import check_kappa


class UCBMNL(Policy):
    """Offers the best assortment under an upper bound on each item's utility (Oh and Iyengar 2021).

    The bound is x·fit + scale·alpha·‖x‖ in the norm of V⁻¹, where V is the ridge plus Σ x xᵀ over the items offered.
    alpha is (kappa/2)·√(2d·ln(1 + t/d) + 2·ln t), with kappa = e^S·(outside + size·e^S)².

    The rule is that of the same group's later code, oh-lab/OFU-MNL-plus. That code freezes alpha at t = 1 and fits as
    if `outside` were 1, and neither is copied. The paper is said to begin with random assortments and to have no ridge.
    That is unconfirmed, and there is no warm-up here.

    Args:
        scale: Multiplies alpha. At 1 the policy hardly beats uniform play.
        ridge: The weight of the fit's penalty, and the start of V. For items of norm at most 1, the default is 1.
    """

    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)

    plays = ("assortments",)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope("Oh and Iyengar (2021)", "fit + K·d²", scope.BERNOULLI)

    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> Offered:
        return Offered.start(problem)

    def select(
        self, problem: Problem, state: Offered, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Offered, Decision]:
        state = state.refitted(problem, self.ridge)
        return state, Decision(arm=self.confidence_set(problem, state).best(observation.arms, key))

    def update(self, problem: Problem, state: Offered, feedback: Feedback, key: PRNGKeyArray) -> Offered:
        return state.add(problem, feedback)

    def confidence_set(self, problem: Problem, state: Offered) -> Ellipsoid:
        return state.ellipsoid(problem, self.ridge, self.scale)
