"""Oh and Iyengar (2019)."""

import jax
from jaxtyping import PRNGKeyArray

from glbjax.policies.multinomial.design_matrix import Offered
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, keys, scope
from glbjax.protocol.constants import check_kappa


class TSMNL(Policy):
    """Offers the best assortment under a draw from N(fit, scale²·alpha²·V⁻¹) (Oh and Iyengar 2019).

    alpha and V are those of `UCBMNL`, with the same departures. The proof is said to give each item its greatest
    utility over ⌈1 - ln size / ln(1 - 1/(4√(eπ)))⌉ draws, which is 32 for a size of 15. That is unconfirmed, and the
    default is one draw, as in the group's code.

    Args:
        scale: Multiplies the standard deviation of the draw. At 0 the policy is greedy. alpha grows as exp(3S), so
            a useful value is far below 1.
        ridge: The weight of the fit's penalty, and the start of V. For items of norm at most 1, the default is 1.
        draws: Each item gets its greatest utility over this many draws.
    """

    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    draws: int = fields.whole("draws", 1, minimum=1, maximum=1000)

    plays = ("assortments",)
    paper_scope = scope.Scope("Oh and Iyengar (2019)", "fit + K·d", scope.BERNOULLI)

    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> Offered:
        return Offered.start(problem)

    def select(
        self, problem: Problem, state: Offered, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Offered, Decision]:
        state = state.refitted(problem, self.ridge)
        noise_key, tie_key = keys.pair(key)
        thetas = jax.vmap(self.confidence_set(problem, state).draw)(jax.random.split(noise_key, self.draws))
        utilities = jax.vmap(observation.arms.scores)(thetas).max(axis=0)
        return state, Decision(arm=observation.arms.argmax(utilities, tie_key))

    def update(self, problem: Problem, state: Offered, feedback: Feedback, key: PRNGKeyArray) -> Offered:
        return state.add(problem, feedback)

    def confidence_set(self, problem: Problem, state: Offered) -> Ellipsoid:
        return state.ellipsoid(problem, self.ridge, self.scale)
