"""A softmax over the estimated means."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax.policies.parts.fitted import Fits, Fitted, check_first_fit
from glbjax.protocol import Arm, Decision, Feedback, Observation, Policy, Problem, Warmup, fields, keys, scope
from glbjax.protocol.warmup import DESIGNS


class Boltzmann(Policy):
    """Plays each arm with a probability proportional to exp(its fitted mean / temperature).

    The temperature is scale / t^decay, in units of reward.

    Args:
        scale: The temperature in round 1, in units of reward.
        decay: The power of the round t by which `scale` is divided. At 0 it stays the same.
        ridge: The weight of the fit's penalty, ridge·‖theta‖²/2.
        warmup: Rounds of exploration before the first fit; by default none.
        warmup_design: How the warm-up chooses its arms: "g-optimal" or "uniform".
    """

    scale: float = fields.nonnegative("scale", 0.05)
    decay: float = fields.nonnegative("decay", 0.0)
    ridge: float = fields.nonnegative("ridge", 1.0)
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    warmup_design: str = fields.choice("warmup_design", DESIGNS)
    paper_scope = scope.Scope(cost="fit", arms=scope.LISTED)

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
            z = observation.arms.rows @ plain.theta
            # Past the edge of a half-line, the mean has grown without bound.
            means = jnp.where(problem.family.half_line & (z >= 0), jnp.inf, problem.family.mean(z))
            # The greatest mean after Gumbel noise is a draw from the softmax.
            gumbel_key, arm_key = jax.random.split(tie_key)
            noise = keys.gumbel(gumbel_key, z.shape)
            temperature = self.scale * jnp.asarray(observation.t, float) ** -self.decay
            return (plain,), observation.arms.argmax(means + temperature * noise, arm_key)

        return state.after_warmup(rule, observation, key)

    def update(self, problem: Problem, state: Fitted, feedback: Feedback, key: PRNGKeyArray) -> Fitted:
        return state.add(feedback)
