"""The optimistic policy with a warm-up of Faury, Abeille, Jun and Calauzènes (2022)."""

from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.online.ecolog import PAPER, Sizes, Warmed
from glbjax.protocol import Arm, Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import check_kappa


class OFUECOLog(Policy):
    """Optimism around an implicit online step on the logistic loss (Faury et al. 2022).

    It has `TSECOLog`'s warm-up, steps and ellipsoid, and plays the arm of greatest x·theta over that ellipsoid. The
    paper's warm-up has about 10¹⁰ rounds, so `warmup` is 3 for each feature by default, which voids the guarantee. The
    constants are unconfirmed: they were not checked against the paper.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius of the confidence set. 1 is the paper's value, and less explores less.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is 1.
        warmup: Rounds of exploration before the first fit; by default 3 for each feature.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope(PAPER, "K·d² + d³", scope.BERNOULLI, scope.FINITE, proven_arms=scope.CONSTANT)
    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> Warmed:
        return Warmed.start(problem, Sizes.of(problem, self.warmup, self.delta))

    def select(
        self, problem: Problem, state: Warmed, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Warmed, Decision]:
        def rule(ready: Warmed) -> Arm:
            return self.confidence_set(problem, ready).best(observation.arms, key)

        return state.after_warmup(problem, Sizes.of(problem, self.warmup, self.delta), rule, observation, key)

    def update(self, problem: Problem, state: Warmed, feedback: Feedback, key: PRNGKeyArray) -> Warmed:
        sizes = Sizes.of(problem, self.warmup, self.delta)
        return state.add(problem, sizes, feedback, self.confidence_set(problem, state).matrix)

    def confidence_set(self, problem: Problem, state: Warmed) -> Ellipsoid:
        return state.ellipsoid(problem, self.ridge, self.delta, self.scale)

    def diagnostics(self, state: Warmed) -> dict[str, Array]:
        return {"estimate": state.theta}
