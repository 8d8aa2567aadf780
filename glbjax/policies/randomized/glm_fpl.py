"""Kveton et al. (2020); Algorithm 4 in Liu (2023)."""

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax.policies.parts.fitted import Fits, Fitted, check_first_fit, usual_warmup
from glbjax.protocol import Arm, Decision, Feedback, Observation, Policy, Problem, Warmup, fields, scope
from glbjax.protocol.warmup import DESIGNS


class GLMFPL(Policy):
    """Follow the perturbed leader, with the same noise on every reward (Kveton et al. 2020).

    Each round adds fresh N(0, scale²) noise to every past reward, and plays the best arm under the fit to them.

    Args:
        scale: The noise's standard deviation, in units of reward. By default it is a reward's at x·theta = 0: 0.5 for
            Bernoulli, 1 for Poisson and sigma for Gaussian rewards. On a half-line it is that at -1.
        ridge: The weight of the fit's penalty, ridge·‖theta‖²/2.
        warmup: Rounds of exploration before the first fit; by default 3 for each feature.
        warmup_design: How the warm-up chooses its arms: "g-optimal" or "uniform".
    """

    scale: float | None = fields.nonnegative("scale", None)
    ridge: float = fields.nonnegative("ridge", 1.0)
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    warmup_design: str = fields.choice("warmup_design", DESIGNS)
    plays = ("arms", "lists", "slates")
    paper_scope = scope.Scope(
        "Kveton et al. (2020)", "fit", proven_families=scope.SUBGAUSSIAN, proven_arms=scope.CONSTANT
    )

    def check(self, problem: Problem) -> None:
        check_first_fit(type(self).__name__, problem, self.ridge, usual_warmup(problem, self.warmup))

    def init(self, problem: Problem, key: PRNGKeyArray) -> Fitted:
        warmup = Warmup.start(problem, usual_warmup(problem, self.warmup), key, self.warmup_design)
        return Fitted.start(problem, warmup)

    def select(
        self, problem: Problem, state: Fitted, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Fitted, Decision]:
        def rule(noise_key: PRNGKeyArray, tie_key: PRNGKeyArray) -> tuple[Fits, Arm]:
            if self.scale is None:
                variance = problem.family.variance(jnp.array(problem.family.plain_point))
            else:
                variance = jnp.square(self.scale)
            shift = state.history.noise(problem, variance, noise_key)
            perturbed = state.history.fit(problem, state.fits[0], ridge=self.ridge, shift=shift)
            return (perturbed,), observation.arms.best(perturbed.theta, tie_key)

        return state.after_warmup(rule, observation, key)

    def update(self, problem: Problem, state: Fitted, feedback: Feedback, key: PRNGKeyArray) -> Fitted:
        return state.add(feedback)
