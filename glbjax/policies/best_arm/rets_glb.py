"""Zeng et al. (2026)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts.allocation import design_for, fixed_rows
from glbjax.policies.parts.optimism import Centered
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import Constants, check_bounds


class State(NamedTuple):
    centered: Centered
    owed: Array
    """The sum of the designs so far, less each arm's pulls."""
    answer: Array


class ReTSGLB(Policy):
    """Names the best arm, by tracking a design for the differences from the fit's best (Zeng et al. 2026).

    It plays each arm d times. Then each round adds a design for the directions x_best - x to a running sum, and plays
    the arm that is furthest behind that sum. Its rule stops once (x_best - x)·theta + epsilon > beta·‖x_best - x‖ for
    every other arm. The norm is that of the inverse of the Hessian over 2 + 2S, and beta is `OFUGLB`'s radius.

    The design has the 20 Frank-Wolfe steps of the authors' code for up to 4 features. With more, those would leave arms
    out, so the steps are multiplicative.

    Args:
        delta: The probability that it names a wrong arm. `gb.identify` sets it, and `epsilon` too.
        epsilon: An arm that is this close to the best in x·theta* counts as right. The paper has 0.
        scale: Multiplies beta. Below 1 it voids the guarantee.
    """

    delta: float = fields.probability("delta", 0.05)
    epsilon: float = fields.nonnegative("epsilon", 0.0)
    scale: float = fields.nonnegative("scale", 1.0)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope("Zeng et al. (2026)", "fit + 20·(K·d² + d³)", scope.BERNOULLI, scope.FIXED)
    check = check_bounds

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        return State(Centered.start(problem), jnp.zeros(len(fixed_rows(problem))), jnp.int32(-1))

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        rows = fixed_rows(problem)
        centered = state.centered.refitted(problem)
        theta = centered.center.theta
        best = (rows @ theta).argmax().astype(jnp.int32)
        leads = rows[best] - rows
        warming = observation.t <= len(rows) * problem.dim

        is_beaten = leads @ theta + self.epsilon > self._ellipsoid(problem, centered).widths(leads)
        stops = (is_beaten | (jnp.arange(len(rows)) == best)).all() & ~warming & centered.center.converged
        answer = jnp.where((state.answer < 0) & stops, best, state.answer)

        owed = state.owed + jnp.where(warming, 0, design_for(problem, rows, theta, leads, 20))
        arm = observation.arms.argmax(owed, key)
        return State(centered, owed - (jnp.arange(len(rows)) == arm.index), answer), Decision(arm=arm)

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        return state._replace(centered=state.centered.add(problem, feedback))

    def answer(self, state: State) -> Array:
        return state.answer

    def _ellipsoid(self, problem: Problem, centered: Centered) -> Ellipsoid:
        constants = Constants.of(problem)
        reach = 2 * problem.norm_bound * centered.lipschitz.value
        share = jnp.minimum(1, problem.dim / reach)
        square = -jnp.log(self.delta) - problem.dim * jnp.log(share) + reach * share
        hessian = centered.history.hessian(problem, centered.center.theta)
        matrix = hessian / (2 + 2 * constants.bound) + 1e-6 * constants.unit * jnp.eye(problem.dim)
        return Ellipsoid(centered.center.theta, matrix, self.scale * jnp.sqrt(square))
