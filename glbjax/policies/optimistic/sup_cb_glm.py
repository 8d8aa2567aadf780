"""Li, Lu and Zhou (2017), with levels."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts import levels
from glbjax.policies.parts.widened import PAPER, Widened, noise_times_kappa, small_ridge
from glbjax.protocol import Decision, Estimate, Feedback, Observation, Policy, Problem, fields, scope, when, widths
from glbjax.protocol.constants import check_kappa

_EVERY_LEVEL = -1
"""The memo of a round of the warm-up."""


def _levels(problem: Problem) -> Array:
    """The paper has twice as many, but none past these is ever reached."""
    return levels.numbered(math.ceil(math.log2(problem.horizon) / 2))


class SupCBGLM(Policy):
    """Elimination over levels, each with a fit of its own (Li, Lu and Zhou 2017).

    All levels share a warm-up of random arms, by default ⌈√(dT)⌉ rounds. Then level j plays the widest arm that is
    left, if that is wider than 2^-j, and stores the reward alone. Otherwise, if every width is below 1/√T, it plays the
    greatest x·theta and stores nothing. Otherwise it drops the arms that are clearly worse, and hands the rest on.

    The width is alpha·‖x‖, with alpha = 3·sigma·kappa·√(2·ln(TK/delta)), and kappa and the ridge of `UCBGLM`. The
    factor 3 and the warm-up are unconfirmed: they were not checked against the paper.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the width of the confidence bound. 1 is the paper's value, and less explores less.
        ridge: The weight of each fit's penalty. For arms of norm at most 1, the default is 0.001.
        warmup: Rounds of random arms at the start; by default ⌈√(dT)⌉.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope(PAPER, "fit·ln T", scope.WHOLE_LINE, scope.LISTED, scope.SUBGAUSSIAN)
    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> Widened:
        return jax.vmap(lambda _: Widened.start(problem))(_levels(problem))

    def select(
        self, problem: Problem, state: Widened, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Widened, Decision]:
        arms = observation.arms
        ridge = small_ridge(problem, self.ridge)
        log = jnp.log(float(problem.horizon) * len(arms.rows) / self.delta)
        alpha = self.scale * 3 * noise_times_kappa(problem) * jnp.sqrt(2 * log)

        def level(number: Array, own: Widened) -> tuple[Estimate, levels.Level]:
            fit = own.history.fit(problem, own.fit, ridge=ridge / problem.family.dispersion)
            width = alpha * widths(own.gram.matrix(ridge), arms.rows)
            narrow = jnp.minimum(problem.horizon**-0.5, 2.0**-number)
            return fit, levels.Level(number, width, arms.rows @ fit.theta, narrow)

        def at_random() -> Decision:
            return Decision(arm=arms.random(key), memo=jnp.int32(_EVERY_LEVEL))

        fits, every_level = jax.vmap(level)(_levels(problem), state)
        warmup = math.ceil(math.sqrt(problem.dim * problem.horizon)) if self.warmup is None else self.warmup
        decision = when(observation.t <= warmup, at_random, levels.decide(every_level, arms, key))
        return state._replace(fit=fits), decision

    def update(self, problem: Problem, state: Widened, feedback: Feedback, key: PRNGKeyArray) -> Widened:
        def add(number: Array, own: Widened) -> Widened:
            return own.add(feedback, (feedback.memo == number) | (feedback.memo == _EVERY_LEVEL))

        return jax.vmap(add)(_levels(problem), state)

    def diagnostics(self, state: Widened) -> dict[str, Array]:
        return {"level_estimates": state.fit.theta}
