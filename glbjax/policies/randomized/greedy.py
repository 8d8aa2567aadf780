"""No exploration."""

from jaxtyping import PRNGKeyArray

from glbjax.policies.parts.fitted import Fits, Fitted, check_first_fit
from glbjax.protocol import Arm, Decision, Feedback, Observation, Policy, Problem, Warmup, fields, scope
from glbjax.protocol.warmup import DESIGNS


class Greedy(Policy):
    """Plays the best arm under the plain fit.

    Args:
        ridge: The weight of the fit's penalty, ridge·‖theta‖²/2.
        warmup: Rounds of exploration before the first fit; by default none.
        warmup_design: How the warm-up chooses its arms: "g-optimal" or "uniform".
    """

    ridge: float = fields.nonnegative("ridge", 1.0)
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    warmup_design: str = fields.choice("warmup_design", DESIGNS)
    plays = ("arms", "assortments", "outcomes", "lists", "slates")
    paper_scope = scope.Scope(cost="fit")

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
            return (plain,), observation.arms.best(plain.theta, tie_key)

        return state.after_warmup(rule, observation, key)

    def update(self, problem: Problem, state: Fitted, feedback: Feedback, key: PRNGKeyArray) -> Fitted:
        return state.add(feedback)
