"""Janz, Liu, Ayoub and Szepesvári (2024)."""

from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts.fitted import Fits, Fitted, check_first_fit, laplace_noise
from glbjax.protocol import Arm, Decision, Estimate, Feedback, Observation, Policy, Problem, Warmup, fields, scope
from glbjax.protocol.warmup import DESIGNS


class EVILL(Policy):
    """Exploration via linear loss perturbations (Janz, Liu, Ayoub and Szepesvári 2024).

    Each round fits theta, draws w from N(0, scale²·H), where H is the penalised Hessian at theta, and plays the best
    arm under the fit with the shift w. That is `SGLMPHE` plus N(0, scale²·ridge·I) in w, so it also explores directions
    that have no data.

    Args:
        scale: Multiplies the standard deviation of the shift.
        ridge: The weight of the fit's penalty, ridge·‖theta‖²/2.
        warmup: Rounds of exploration before the first fit; by default none.
        warmup_design: How the warm-up chooses its arms: "g-optimal" or "uniform".
    """

    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float = fields.nonnegative("ridge", 1.0)
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    warmup_design: str = fields.choice("warmup_design", DESIGNS)
    plays = ("arms", "assortments", "outcomes", "lists", "slates")
    paper_scope = scope.Scope("Janz, Liu, Ayoub and Szepesvári (2024)", "2 fits", proven_arms=scope.CONSTANT)

    def check(self, problem: Problem) -> None:
        check_first_fit(type(self).__name__, problem, self.ridge, self.warmup or 0)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Fitted:
        warmup = Warmup.start(problem, self.warmup or 0, key, self.warmup_design)
        return Fitted.start(problem, warmup, n_fits=2)

    def select(
        self, problem: Problem, state: Fitted, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Fitted, Decision]:
        state = state.with_news(problem, self.ridge, observation.t)

        def rule(noise_key: PRNGKeyArray, tie_key: PRNGKeyArray) -> tuple[Fits, Arm]:
            def noise(plain: Estimate) -> Array:
                hessian = state.hessian(problem, plain, self.ridge)
                # H times a draw from N(0, H⁻¹) is a draw from N(0, H), and takes dim normals instead of one per row.
                return self.scale * hessian @ laplace_noise(noise_key, plain, hessian)

            plain, perturbed = state.plain_and_perturbed(problem, self.ridge, noise)
            return (plain, perturbed), observation.arms.best(perturbed.theta, tie_key)

        return state.after_warmup(rule, observation, key)

    def update(self, problem: Problem, state: Fitted, feedback: Feedback, key: PRNGKeyArray) -> Fitted:
        return state.add(feedback)
