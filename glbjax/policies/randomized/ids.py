"""The variance form of information-directed sampling (Russo and Van Roy 2018)."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts.fitted import Fits, Fitted
from glbjax.protocol import Arm, ArmSet, Decision, Feedback, Observation, Policy, Problem, fields, keys, scope
from glbjax.protocol.matrices import raised, whitened
from glbjax.protocol.warmup import DESIGNS, Warmup


def regret_and_variance(means: Array, is_best: Array) -> tuple[Array, Array]:
    """Each arm's expected regret, and the variance of its expected mean given which arm is best.

    Args:
        means: The mean of each arm under each draw, of shape (draws, arms).
        is_best: Of the same shape, with one 1 in each row, at that draw's best arm.
    """
    regret = ((is_best * means).sum(axis=1, keepdims=True) - means).mean(axis=0)
    sizes = is_best.sum(axis=0)
    lifts = is_best.T @ (means - means.mean(axis=0))
    variance = (lifts**2 / jnp.maximum(sizes, 1)[:, None]).sum(axis=0) / len(means)
    return regret, variance


def best_mixtures(regret: Array, variance: Array) -> tuple[Array, Array]:
    """For each pair of arms (i, j), the weight on i that has the least regret²/variance, and that ratio."""
    more_regret = regret[:, None] - regret
    more_variance = variance[:, None] - variance
    # The ratio is convex in the weight. Where its slope is nowhere 0, a single arm is best, and is on the diagonal.
    weights = jnp.clip(jnp.nan_to_num(regret / more_regret - 2 * variance / more_variance), 0, 1)
    mixed_regret = weights * regret[:, None] + (1 - weights) * regret
    mixed_variance = weights * variance[:, None] + (1 - weights) * variance
    return weights, jnp.where(mixed_regret == 0, 0, mixed_regret**2 / mixed_variance)


class IDS(Policy):
    """Information-directed sampling, in its variance form (Russo and Van Roy 2018).

    It plays the mixture of arms that has the least squared expected regret for each unit of information about the best
    arm. Two arms are always enough. Both quantities are approximate: they are averages over `draws` draws from the
    distribution that `GLMTSL` draws from. If all draws agree, it plays their best arm.

    Args:
        scale: Multiplies the standard deviation of the draws.
        ridge: The weight of the fit's penalty, ridge·‖theta‖²/2.
        draws: The draws from which regret and information are estimated in each round.
        warmup: Rounds of exploration before the first fit; by default none.
        warmup_design: How the warm-up chooses its arms: "g-optimal" or "uniform".
    """

    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float = fields.positive("ridge", 1.0)
    draws: int = fields.whole("draws", 256, minimum=2, maximum=100_000)
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    warmup_design: str = fields.choice("warmup_design", DESIGNS)
    paper_scope = scope.Scope("Russo and Van Roy (2018)", "fit + draws·K·(d + K)", scope.WHOLE_LINE, scope.LISTED)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Fitted:
        warmup = Warmup.start(problem, self.warmup or 0, key, self.warmup_design)
        return Fitted.start(problem, warmup, only_plain=True)

    def select(
        self, problem: Problem, state: Fitted, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Fitted, Decision]:
        state = state.with_news(problem, self.ridge, observation.t)

        def rule(noise_key: PRNGKeyArray, tie_key: PRNGKeyArray) -> tuple[Fits, Arm]:
            rows = observation.arms.rows
            plain = state.plain_fit(problem, self.ridge)
            hessian = state.hessian(problem, plain, self.ridge)
            noise = keys.normal(noise_key, (self.draws, problem.dim))
            scores = rows @ plain.theta + self.scale * noise @ whitened(raised(hessian), rows).T
            return (plain,), self._directed(problem, observation.arms, scores, tie_key)

        return state.after_warmup(rule, observation, key)

    def update(self, problem: Problem, state: Fitted, feedback: Feedback, key: PRNGKeyArray) -> Fitted:
        return state.add(feedback)

    def _directed(self, problem: Problem, arms: ArmSet, scores: Array, key: PRNGKeyArray) -> Arm:
        """A draw from the best mixture, given x·theta for each draw and arm."""
        best = jnp.where(arms.available, scores, -jnp.inf).argmax(axis=1)
        means = jnp.where(arms.available, problem.family.mean(scores), 0)
        # The unit of the means does not change the choice, and their squares must not overflow.
        means = jnp.minimum(means, jnp.finfo(means.dtype).max / 8)
        means /= jnp.abs(means).max(initial=jnp.finfo(means.dtype).tiny)
        weights, ratios = best_mixtures(*regret_and_variance(means, jax.nn.one_hot(best, len(arms.rows))))
        ratios = jnp.where(arms.available, ratios, jnp.inf)

        first_key, second_key, coin_key = jax.random.split(key, 3)
        first = arms.argmax(-ratios.min(axis=1), first_key)
        second = arms.argmax(-ratios[first.index], second_key)
        return optax.tree.where(keys.uniform(coin_key, ()) <= weights[first.index, second.index], first, second)
