"""Kveton et al. (2020)."""

from jaxtyping import PRNGKeyArray

from glbjax.policies.parts.fitted import Fits, Fitted, check_first_fit, laplace_noise
from glbjax.protocol import Arm, Decision, Feedback, Observation, Policy, Problem, Warmup, fields, scope
from glbjax.protocol.warmup import DESIGNS


class GLMTSL(Policy):
    """Thompson sampling from the Laplace approximation (Kveton et al. 2020).

    Each round fits theta and plays the best arm under a draw from N(theta, scale²·H⁻¹), where H is the penalised
    Hessian at theta.

    Args:
        scale: Multiplies the standard deviation of the draw. At 0 the policy is greedy.
        ridge: The weight of the fit's penalty, ridge·‖theta‖²/2.
        warmup: Rounds of exploration before the first fit; by default none.
        warmup_design: How the warm-up chooses its arms: "g-optimal" or "uniform".
    """

    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float = fields.nonnegative("ridge", 1.0)
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    warmup_design: str = fields.choice("warmup_design", DESIGNS)
    plays = ("arms", "assortments", "outcomes", "lists", "slates")
    paper_scope = scope.Scope(
        "Kveton et al. (2020)", "fit", proven_families=scope.SUBGAUSSIAN, proven_arms=scope.CONSTANT
    )

    def check(self, problem: Problem) -> None:
        check_first_fit(type(self).__name__, problem, self.ridge, self.warmup or 0)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Fitted:
        warmup = Warmup.start(problem, self.warmup or 0, key, self.warmup_design)
        return Fitted.start(problem, warmup, only_plain=True)

    def select(
        self, problem: Problem, state: Fitted, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Fitted, Decision]:
        state = state.with_news(problem, self.ridge, observation.t)

        def rule(noise_key: PRNGKeyArray, tie_key: PRNGKeyArray) -> tuple[Fits, Arm]:
            plain = state.plain_fit(problem, self.ridge)
            hessian = state.hessian(problem, plain, self.ridge)
            drawn = plain.theta + self.scale * laplace_noise(noise_key, plain, hessian)
            return (plain,), observation.arms.best(drawn, tie_key)

        return state.after_warmup(rule, observation, key)

    def update(self, problem: Problem, state: Fitted, feedback: Feedback, key: PRNGKeyArray) -> Fitted:
        return state.add(feedback)
