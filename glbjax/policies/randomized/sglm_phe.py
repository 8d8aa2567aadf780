"""Liu (2023), Algorithm 6."""

from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts.fitted import Fits, Fitted, check_first_fit, usual_warmup
from glbjax.protocol import Arm, Decision, Estimate, Feedback, Observation, Policy, Problem, Warmup, fields, scope
from glbjax.protocol.warmup import DESIGNS


class SGLMPHE(Policy):
    """Perturbed-history exploration with noise that follows each reward's estimated variance (Liu 2023).

    Each round fits theta to the history, adds fresh N(0, scale²·g·psi''(x·theta)) noise to every past reward, fits
    again, and plays the best arm under the second fit. Perturbed rewards are never clipped. The variance has scale², as
    in Algorithm 6; the text of section 4.1 prints scale.

    It perturbs only the rewards that it has seen, so without its warm-up it could stay on its first arm for good. On
    fixed arms, one draw for each arm stands for the noise on all its rewards. That is exact, since the noise enters the
    fit only through its sum.

    Args:
        scale: Multiplies the standard deviation of the noise. It is the thesis's a.
        ridge: The weight of the fit's penalty, ridge·‖theta‖²/2. It is the thesis's lambda.
        warmup: Rounds of exploration before the first fit; by default 3 for each feature.
        warmup_design: How the warm-up chooses its arms: "g-optimal" or "uniform".
    """

    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float = fields.nonnegative("ridge", 1.0)
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    warmup_design: str = fields.choice("warmup_design", DESIGNS)
    plays = ("arms", "assortments", "outcomes", "lists", "slates")
    paper_scope = scope.Scope(
        "Liu (2023), Algorithm 6", "2 fits", proven_families=scope.SUBGAUSSIAN, proven_arms=scope.CONSTANT
    )

    def check(self, problem: Problem) -> None:
        check_first_fit(type(self).__name__, problem, self.ridge, usual_warmup(problem, self.warmup))

    def init(self, problem: Problem, key: PRNGKeyArray) -> Fitted:
        warmup = Warmup.start(problem, usual_warmup(problem, self.warmup), key, self.warmup_design)
        return Fitted.start(problem, warmup, n_fits=2)

    def select(
        self, problem: Problem, state: Fitted, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Fitted, Decision]:
        state = state.with_news(problem, self.ridge, observation.t)

        def rule(noise_key: PRNGKeyArray, tie_key: PRNGKeyArray) -> tuple[Fits, Arm]:
            def noise(plain: Estimate) -> Array:
                return self.scale * state.history.fitted_noise(problem, plain.theta, noise_key)

            plain, perturbed = state.plain_and_perturbed(problem, self.ridge, noise)
            return (plain, perturbed), observation.arms.best(perturbed.theta, tie_key)

        return state.after_warmup(rule, observation, key)

    def update(self, problem: Problem, state: Fitted, feedback: Feedback, key: PRNGKeyArray) -> Fitted:
        return state.add(feedback)
