"""Foster and Rakhlin (2020)."""

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax.policies.parts.fitted import Fits, Fitted
from glbjax.protocol import Arm, Decision, Feedback, Observation, Policy, Problem, Warmup, fields, keys, scope
from glbjax.protocol.warmup import DESIGNS


class SquareCB(Policy):
    """Plays each arm with a probability that falls with its fitted gap to the best (Foster and Rakhlin 2020).

    Of K arms, one whose fitted mean is a gap below the greatest has the probability 1/(K + gamma·gap), and the best arm
    takes what is left. Here gamma = 10·√t / scale, as in Vowpal Wabbit at a scale of 1. The paper takes any regression,
    and this one is the fit with that `ridge`.

    Args:
        scale: Divides gamma, so a larger value explores more.
        ridge: The weight of the fit's penalty, ridge·‖theta‖²/2.
        warmup: Rounds of exploration before the first fit; by default none.
        warmup_design: How the warm-up chooses its arms: "g-optimal" or "uniform".
    """

    scale: float = fields.positive("scale", 1.0)
    ridge: float = fields.positive("ridge", 1.0)
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    warmup_design: str = fields.choice("warmup_design", DESIGNS)
    paper_scope = scope.Scope("Foster and Rakhlin (2020)", "fit", scope.WHOLE_LINE, scope.LISTED)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Fitted:
        warmup = Warmup.start(problem, self.warmup or 0, key, self.warmup_design)
        return Fitted.start(problem, warmup, only_plain=True)

    def select(
        self, problem: Problem, state: Fitted, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Fitted, Decision]:
        state = state.with_news(problem, self.ridge, observation.t)
        arms = observation.arms

        def rule(noise_key: PRNGKeyArray, tie_key: PRNGKeyArray) -> tuple[Fits, Arm]:
            plain = state.plain_fit(problem, self.ridge)
            scores = arms.rows @ plain.theta
            best = arms.argmax(scores, tie_key)
            gaps = problem.family.gap(scores[best.index], scores)
            gamma = 10 * jnp.sqrt(jnp.asarray(observation.t, float)) / self.scale
            is_other = arms.available & (jnp.arange(len(scores)) != best.index)
            chances = jnp.where(is_other, 1 / (arms.available.sum() + gamma * gaps), 0)
            chances = chances.at[best.index].set(1 - chances.sum())
            # The greatest log-chance after Gumbel noise is a draw with those chances.
            noise = keys.gumbel(noise_key, chances.shape)
            return (plain,), arms.argmax(jnp.log(chances) + noise, tie_key)

        return state.after_warmup(rule, observation, key)

    def update(self, problem: Problem, state: Fitted, feedback: Feedback, key: PRNGKeyArray) -> Fitted:
        return state.add(feedback)
