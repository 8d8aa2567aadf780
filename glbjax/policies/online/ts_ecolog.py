"""The Thompson sampler of Faury, Abeille, Jun and Calauzènes (2022)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.online.ecolog import PAPER, CodeState, Sizes, Warmed
from glbjax.protocol import Arm, ArmSet, Decision, Feedback, InputError, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import check_kappa
from glbjax.protocol.sets import Ellipsoid

_DRAWS = 100


class _Attempt(NamedTuple):
    draws: Array
    move: Array
    """The last draw, less the warm-up's fit."""
    length: Array
    """Its length, in units of the warm-up's ellipsoid."""


class TSECOLog(Policy):
    """Thompson sampling around an implicit online step on the logistic loss (Faury et al. 2022).

    A warm-up of the widest arms gives an ellipsoid, which holds the steps and the draws. After 100 draws outside it,
    the last is projected. The paper's warm-up has about 10¹⁰ rounds, so `warmup` is 3 for each feature by default,
    which voids the guarantee. The paper's constants are unconfirmed: they could not be checked against its text.

    `variant="code"` draws from the ellipsoid of `AdaOFUECOLog(variant="code")`, with no warm-up and no rejection.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the standard deviation of the draw. At 0 the policy is greedy.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is 1.
        variant: "paper" for the constants of the proof, or "code" for those of the authors' code, which carry no
            guarantee.
        warmup: Rounds of exploration before the first fit; by default 3 for each feature.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    variant: str = fields.variant()
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    proven_settings = {"scale": 1, "variant": "paper"}
    paper_scope = scope.Scope(PAPER, "K·d + d³", scope.BERNOULLI, proven_arms=scope.CONSTANT)

    def __check_init__(self) -> None:
        if self.warmup and self.variant == "code":
            raise InputError('variant="code" has no warm-up')

    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> Warmed | CodeState:
        if self.variant == "code":
            return CodeState.start(problem.dim)
        return Warmed.start(problem, Sizes.of(problem, self.warmup, self.delta))

    def select(self, problem: Problem, state: Any, observation: Observation, key: PRNGKeyArray) -> tuple[Any, Decision]:
        arms = observation.arms
        if self.variant == "code":
            noise_key, tie_key = jax.random.split(key)
            return state, Decision(arm=arms.best(self.confidence_set(problem, state).draw(noise_key), tie_key))
        sizes = Sizes.of(problem, self.warmup, self.delta)

        def rule(ready: Warmed) -> Arm:
            return self._drawn(problem, sizes, ready, arms, key)

        return state.after_warmup(problem, sizes, rule, observation, key)

    def update(self, problem: Problem, state: Any, feedback: Feedback, key: PRNGKeyArray) -> Any:
        if self.variant == "code":
            return state.add(problem, feedback, self.ridge)
        sizes = Sizes.of(problem, self.warmup, self.delta)
        return state.add(problem, sizes, feedback, self.confidence_set(problem, state).matrix)

    def confidence_set(self, problem: Problem, state: Any) -> Ellipsoid:
        return state.ellipsoid(problem, self.ridge, self.delta, self.scale)

    def diagnostics(self, state: Any) -> dict[str, Array]:
        return {"estimate": state.theta}

    def _drawn(self, problem: Problem, sizes: Sizes, state: Warmed, arms: ArmSet, key: PRNGKeyArray) -> Arm:
        """The best arm under a draw that lies in the warm-up's ellipsoid."""
        ellipsoid = self.confidence_set(problem, state)
        matrix = state.design.matrix(sizes.ridge)

        def rejected(attempt: _Attempt) -> Array:
            return (attempt.length > 1) & (attempt.draws < _DRAWS)

        def draw(attempt: _Attempt) -> _Attempt:
            draws = attempt.draws + 1
            move = ellipsoid.draw(jax.random.fold_in(key, draws)) - state.rough.theta
            return _Attempt(draws, move, jnp.sqrt((move[:, None] * matrix * move).sum()) / sizes.radius)

        first = _Attempt(jnp.zeros((), jnp.int32), jnp.zeros(problem.dim), jnp.full((), jnp.inf, float))
        last = lax.while_loop(rejected, draw, first)
        return arms.best(state.rough.theta + last.move / jnp.maximum(last.length, 1), jax.random.fold_in(key, 0))
