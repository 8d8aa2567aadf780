"""The adaptive, optimistic policy of Faury, Abeille, Jun and Calauzènes (2022)."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.online.ecolog import PAPER, CodeState, nu
from glbjax.protocol import Decision, Ellipsoid, Estimate, Feedback, Gram, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import Constants, check_bounds
from glbjax.protocol.matrices import implicit_step


class State(NamedTuple):
    theta: Array
    steps: Estimate
    """Those for a reward of 0, of 1, and of both."""
    gram: Gram


class AdaOFUECOLog(Policy):
    """Optimism around an implicit online step on the logistic loss (Faury, Abeille, Jun and Calauzènes 2022).

    By default it is the authors' code, which gave their figures: short steps, a data-dependent radius, and the width
    added to the mean. Its ridge is 1, and Lee, Yun and Jun ran it with S. Here each step is solved exactly.

    `variant="paper"` takes longer steps, and skips a reward if the step for a reward of 0 or of 1 would halve the
    curvature. From S of about 4, that soon skips every reward and stops learning, so it warns above 3. The paper would
    also shrink its ball from such rounds, but only after more of them than can be run. Its constants are unconfirmed:
    they could not be checked against its text.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius of the confidence set. 1 is the paper's value, and less explores less.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is 1.
        variant: "code" for the constants of the authors' code, which carry no guarantee, or "paper" for those of the
            proof.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    variant: str = fields.choice("variant", ("code", "paper"))
    proven_settings = {"scale": 1, "variant": "paper"}
    paper_scope = scope.Scope(PAPER, "K·d² + d³", scope.BERNOULLI, scope.FINITE)

    def check(self, problem: Problem) -> None:
        check_bounds(self, problem)
        if self.variant == "paper" and float(jnp.asarray(problem.norm_bound * problem.arm_bound)) > 3:
            text = "at this norm bound, AdaOFUECOLog's rule may skip nearly every reward and stop learning"
            warnings.warn(f'{text}; variant="code" does not', scope.GuaranteeWarning, stacklevel=1)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State | CodeState:
        if self.variant == "code":
            return CodeState.start(problem.dim)
        steps = jax.vmap(lambda _: Estimate.zeros(problem.dim))(jnp.arange(3))
        return State(jnp.zeros(problem.dim), steps, Gram.empty(problem.dim))

    def select(self, problem: Problem, state: Any, observation: Observation, key: PRNGKeyArray) -> tuple[Any, Decision]:
        ellipsoid = self.confidence_set(problem, state)
        rows = observation.arms.rows
        predicted = rows @ state.theta
        if self.variant == "code":
            predicted = problem.family.mean(predicted)
        return state, Decision(arm=observation.arms.argmax(predicted + ellipsoid.widths(rows), key))

    def update(self, problem: Problem, state: Any, feedback: Feedback, key: PRNGKeyArray) -> Any:
        if self.variant == "code":
            return state.add(problem, feedback, self.ridge)
        constants = Constants.of(problem)
        x = feedback.arm.features
        bound = jnp.asarray(problem.norm_bound, float)
        matrix = state.gram.matrix(constants.paper_ridge(self.ridge, 1.0) * constants.unit) / (1 + constants.bound)
        outcomes = jnp.array([[0.0, 1, 0], [0, 1, 1], [0, 2, 1]])  # each an offset, a count and a reward sum
        steps = jax.vmap(lambda outcome: implicit_step(state.theta, matrix, bound, x, outcome))(outcomes)

        after_zero, after_one, after_both = problem.family.curvature(steps.theta @ x)
        kept = after_both <= 2 * jnp.minimum(after_zero, after_one)
        click = feedback.reward > 0
        moved = jnp.where(click, steps.theta[1], steps.theta[0])
        weight = jnp.where(click, after_one, after_zero)
        return State(jnp.where(kept, moved, state.theta), steps, state.gram.add(x, kept * weight))

    def confidence_set(self, problem: Problem, state: Any) -> Ellipsoid:
        if self.variant == "code":
            return state.ellipsoid(problem, self.ridge, self.delta, self.scale)
        constants = Constants.of(problem)
        ridge = constants.paper_ridge(self.ridge, 1.0)
        bound = constants.bound
        t = state.gram.t
        square = 4 + 4 * jnp.log(t) + 16 * ridge * bound**2 + (2 + 2 * bound) ** 2 * nu(t, self.delta) / 2
        square += 8 * (1 + bound) * problem.dim * jnp.log1p(t / problem.dim)
        return Ellipsoid(state.theta, state.gram.matrix(ridge * constants.unit), self.scale * jnp.sqrt(square))

    def diagnostics(self, state: Any) -> dict[str, Array]:
        return {"estimate": state.theta}
