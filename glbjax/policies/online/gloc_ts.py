"""Jun, Bhargava, Nowak and Willett (2017)."""

import jax
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.online.steps import PAPER, Conversion
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import check_kappa


class GLOCTS(Policy):
    """A normal draw with the shape and radius of `GLOC`'s ellipsoid (Jun et al. 2017).

    Args:
        delta: The confidence set may miss theta* with twice this probability.
        scale: Multiplies the standard deviation of the draw. At 0 the policy is greedy.
        ridge: Both lambda and epsilon of the paper, on your own features. For arms of norm at most 1, the default is 1.
        variant: "paper" for the constants of the proof, or "code" for those of the authors' code, which carry no
            guarantee.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    variant: str = fields.variant()
    proven_settings = {"scale": 1, "variant": "paper"}
    paper_scope = scope.Scope(PAPER, "K·d + d³", scope.WHOLE_LINE, proven_families=scope.SUBGAUSSIAN)
    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> Conversion:
        return Conversion.start(problem.dim)

    def select(
        self, problem: Problem, state: Conversion, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Conversion, Decision]:
        noise_key, tie_key = jax.random.split(key)
        drawn = self.confidence_set(problem, state).draw(noise_key)
        return state, Decision(arm=observation.arms.best(drawn, tie_key))

    def update(self, problem: Problem, state: Conversion, feedback: Feedback, key: PRNGKeyArray) -> Conversion:
        return state.add(problem, feedback, self.ridge)

    def confidence_set(self, problem: Problem, state: Conversion) -> Ellipsoid:
        return state.ellipsoid(problem, self.ridge, self.delta, self.scale, self.variant)

    def diagnostics(self, state: Conversion) -> dict[str, Array]:
        return {"learner": state.learner.theta}
