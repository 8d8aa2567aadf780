"""Jun, Bhargava, Nowak and Willett (2017)."""

from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.online.steps import PAPER, Conversion
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import check_kappa


class GLOC(Policy):
    """Optimism over an ellipsoid built from an online Newton learner's predictions (Jun et al. 2017).

    `variant="code"` has the squared radius of the paper's figure, scale²·Z, with Z the learner's regret term.

    It projects in the matrix's norm, as the paper does. Later code by others rescales instead.

    Args:
        delta: The confidence set may miss theta* with twice this probability.
        scale: Multiplies the radius of the confidence set. 1 is the paper's value, and less explores less.
        ridge: Both lambda and epsilon of the paper, on your own features. For arms of norm at most 1, the default is 1.
        variant: "paper" for the constants of the proof, or "code" for those of the authors' code, which carry no
            guarantee.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    variant: str = fields.variant()
    proven_settings = {"scale": 1, "variant": "paper"}
    paper_scope = scope.Scope(PAPER, "K·d² + d³", scope.WHOLE_LINE, scope.FINITE, scope.SUBGAUSSIAN)
    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> Conversion:
        return Conversion.start(problem.dim)

    def select(
        self, problem: Problem, state: Conversion, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Conversion, Decision]:
        return state, Decision(arm=self.confidence_set(problem, state).best(observation.arms, key))

    def update(self, problem: Problem, state: Conversion, feedback: Feedback, key: PRNGKeyArray) -> Conversion:
        return state.add(problem, feedback, self.ridge)

    def confidence_set(self, problem: Problem, state: Conversion) -> Ellipsoid:
        return state.ellipsoid(problem, self.ridge, self.delta, self.scale, self.variant)

    def diagnostics(self, state: Conversion) -> dict[str, Array]:
        return {"learner": state.learner.theta}
