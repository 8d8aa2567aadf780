"""Sawarni, Das, Barman and Sinha (2024)."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from glbjax.protocol import Decision, Estimate, Feedback, History, Observation, Policy, Problem, fields, scope, when
from glbjax.protocol.constants import Constants, check_bounds, check_kappa
from glbjax.protocol.matrices import Gram, squared_widths
from glbjax.protocol.sets import Ellipsoid


class State(NamedTuple):
    switched: Estimate
    """theta_tau, the fit at the last switch."""
    rough: Estimate
    """theta_o, the fit to the rounds of exploration."""
    stale: Array
    """Whether a reward of such a round has arrived since that fit."""
    explored: History
    exploited: History
    gram: Gram
    """V, the matrix of the rounds of exploration."""
    hessian: Gram
    frozen: Gram
    """H_tau, the Hessian at the last switch."""


class _Numbers(NamedTuple):
    """The constants in which the paper and its code differ."""

    ridge: Array
    trigger: Array
    """The squared width from which a round explores."""
    radius: Array
    """gamma·√kappa."""
    bonus: Array
    growth: float
    """The factor on the Hessian's determinant that causes a switch."""
    discount: float
    """The factor on each term of the Hessian."""


class RSGLinCB(Policy):
    """Explores until no arm is wide, then eliminates arms and refits rarely (Sawarni, Das, Barman and Sinha 2024).

    `scale` multiplies gamma and the bonus, and so also shortens the exploration, which at the paper's constants
    outlasts any run. `kappa` is the instance's, if it is known; by default the worst that the norm bound allows. The
    fit at a switch is over the ball, in place of the paper's non-convex projection.

    The paper's constants are unconfirmed: they could not be checked against its text. `variant="code"` has those of the
    authors' code, which are far smaller, and fits all the rounds. In that code a shared array stops all refits after
    the first, and that is not copied.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies gamma and the bonus.
        ridge: The paper's lambda, on your own features; by default the variant's own.
        variant: "paper" for the constants of the proof, or "code" for those of the authors' code, which carry no
            guarantee.
        kappa: 1 over the least slope of the mean at any arm, if it is known.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    variant: str = fields.variant()
    kappa: float | None = fields.positive("kappa", None)
    proven_settings = {"scale": 1, "variant": "paper"}
    paper_scope = scope.Scope("Sawarni et al. (2024)", "K·d² + d³; rarely a fit", scope.BOUNDED, scope.FINITE)

    def check(self, problem: Problem) -> None:
        check = check_kappa if self.kappa is None else check_bounds
        check(self, problem)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        blank = Estimate.zeros(problem.dim)
        gram = Gram.empty(problem.dim)
        return State(blank, blank, jnp.zeros((), bool), problem.history(), problem.history(), gram, gram, gram)

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        problem = problem.for_sets()
        rows = observation.arms.rows
        available = observation.arms.available
        numbers = self._numbers(problem)
        ridge = numbers.ridge

        # While some arm is wide, the round explores.
        rough = when(state.stale, lambda: state.explored.fit(problem, state.rough, ridge=ridge), state.rough)
        squares = squared_widths(state.gram.matrix(ridge), rows)
        explore = squares.max(where=available, initial=0) >= numbers.trigger

        # Otherwise it fits again if the Hessian has grown.
        def refit() -> Estimate:
            if self.variant == "code":
                return state.exploited.fit(problem, state.switched, ridge=ridge)
            return state.exploited.fit(problem, state.switched, norm_bound=problem.norm_bound)

        switch = ~explore & (state.hessian.volume(ridge) > state.frozen.volume(ridge) + math.log(numbers.growth))
        switched = when(switch, refit, state.switched)
        frozen = optax.tree.where(switch, state.hessian, state.frozen)

        # It then plays the best upper bound among the arms that the rough fit does not rule out.
        center = switched.theta if self.variant == "paper" else (rough.theta + switched.theta) / 2
        index = Ellipsoid(center, frozen.matrix(ridge), numbers.bonus).upper(rows)
        z = rows @ rough.theta
        width = numbers.radius * jnp.sqrt(squares)
        index = jnp.where(z + width < (z - width).max(where=available, initial=-jnp.inf), -jnp.inf, index)
        arm = observation.arms.argmax(jnp.where(explore, squares, index), key)

        weight = jnp.where(explore, 0, numbers.discount * problem.family.curvature(arm.features @ rough.theta))
        hessian = state.hessian.add(arm.features, weight)
        state = state._replace(
            switched=switched, rough=rough, stale=jnp.zeros((), bool), hessian=hessian, frozen=frozen
        )
        return state, Decision(arm=arm, memo=explore)

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        explored = jnp.asarray(feedback.memo, float)
        exploited = 1 - explored if self.variant == "paper" else 1.0
        return state._replace(
            stale=state.stale | feedback.memo,
            explored=state.explored.add(feedback, explored),
            exploited=state.exploited.add(feedback, exploited),
            gram=state.gram.add(feedback.arm.features, explored),
        )

    def confidence_set(self, problem: Problem, state: State) -> Ellipsoid:
        numbers = self._numbers(problem)
        return Ellipsoid(state.rough.theta, state.gram.matrix(numbers.ridge), numbers.radius)

    def _numbers(self, problem: Problem) -> _Numbers:
        constants = Constants.of(problem)
        largest_reward = problem.family.reward_range[1]
        kappa = constants.kappa if self.kappa is None else self.kappa
        root = jnp.sqrt(problem.dim * jnp.log(problem.horizon / self.delta))
        radius = self.scale * largest_reward * constants.bound * root * jnp.sqrt(kappa)
        if self.variant == "code":
            return _Numbers(
                ridge=constants.paper_ridge(self.ridge, 0.5) * constants.unit,
                trigger=100 / (kappa * problem.dim * (largest_reward**2 * constants.bound * self.scale) ** 2),
                radius=radius,
                bonus=4 * self.scale * root,
                growth=1.5,
                discount=1.0,
            )
        return _Numbers(
            ridge=constants.paper_ridge(self.ridge, (root / largest_reward) ** 2) * constants.unit,
            trigger=(25 * radius * largest_reward) ** -2,
            radius=25 * radius,
            bonus=150 * self.scale * root,
            growth=2.0,
            discount=1 / math.e,
        )
