"""Random arms, now and then."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import PRNGKeyArray

from glbjax.policies.parts.fitted import Fits, Fitted, check_first_fit
from glbjax.protocol import Arm, Decision, Feedback, Observation, Policy, Problem, Warmup, fields, keys, scope
from glbjax.protocol.warmup import DESIGNS


class EpsilonGreedy(Policy):
    """Plays a random arm with probability scale / t^decay, and otherwise as `Greedy`.

    Args:
        scale: The probability of a random arm in round 1.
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
            coin_key, arm_key = jax.random.split(tie_key)
            epsilon = self.scale * jnp.asarray(observation.t, float) ** -self.decay
            explore = keys.uniform(coin_key, ()) <= epsilon
            greedy = observation.arms.best(plain.theta, arm_key)
            return (plain,), optax.tree.where(explore, observation.arms.random(arm_key), greedy)

        return state.after_warmup(rule, observation, key)

    def update(self, problem: Problem, state: Fitted, feedback: Feedback, key: PRNGKeyArray) -> Fitted:
        return state.add(feedback)
