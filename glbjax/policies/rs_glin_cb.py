"""Sawarni, Das, Barman and Sinha (2024)."""

import math
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax._backend.batching import when
from glbjax.core import scope
from glbjax.core.history import History
from glbjax.core.records import Decision, Feedback, Observation, Problem
from glbjax.core.sets import Ellipsoid
from glbjax.policies.parts.constants import Constants, check_bounds
from glbjax.policies.parts.optimism import valid_model
from glbjax.policies.widths import Gram, VariedPolicy
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.kernels.linalg import squared_widths


class State(NamedTuple):
    switched: Estimate
    """theta_tau."""
    rough: Estimate
    """theta_o, the fit to the rounds of exploration."""
    stale: Array
    explored: History
    exploited: History
    gram: Gram
    """V."""
    hessian: Gram
    frozen: Gram
    """H_tau."""


class _Numbers(NamedTuple):
    ridge: Any
    trigger: Any
    """The squared width from which a round explores."""
    radius: Any
    """gamma·√kappa."""
    bonus: Any
    growth: float
    discount: float


class RSGLinCB(VariedPolicy):
    """Explores until no arm is wide, then eliminates arms and refits rarely (Sawarni, Das, Barman and Sinha 2024).

    `scale` multiplies gamma and the bonus, and so also shortens the exploration, which at the paper's constants
    outlasts any run. `kappa` is the instance's, if it is known; by default the worst that the norm bound allows. The
    fit at a switch is over the ball, in place of the paper's non-convex projection.

    The paper's constants are unconfirmed: they could not be checked against its text. `variant="code"` has those of the
    authors' code, which gave their figures. In that code a shared array stops all refits after the first, and that is
    not copied.
    """

    kappa: float | None
    _scope: ClassVar = scope.Scope("Sawarni et al. (2024)", "K·d² + d³; rarely a fit", scope.BOUNDED, scope.FINITE)

    def __init__(
        self,
        *,
        delta: float = 0.05,
        scale: float = 1.0,
        ridge: float | None = None,
        variant: str = "paper",
        kappa: float | None = None,
    ) -> None:
        super().__init__(delta=delta, scale=scale, ridge=ridge, variant=variant)
        self.kappa = None if kappa is None else validation.real("kappa", kappa, minimum=0, strict=True)

    def check(self, problem: Problem) -> None:
        check_bounds(type(self).__name__, problem, self.kappa is None)

    def _numbers(self, problem: Problem) -> _Numbers:
        c, d, most = Constants.of(problem), problem.dim, problem.family.reward_range[1]
        kappa, root = c.kappa if self.kappa is None else self.kappa, jnp.sqrt(d * jnp.log(problem.horizon / self.delta))
        radius = self.scale * most * c.bound * root * jnp.sqrt(kappa)
        if self.variant == "code":
            trigger = 100 / (kappa * d * (most**2 * c.bound * self.scale) ** 2)
            return _Numbers(c.paper_ridge(self.ridge, 0.5) * c.unit, trigger, radius, 4 * self.scale * root, 1.5, 1.0)
        ridge = c.paper_ridge(self.ridge, (root / most) ** 2) * c.unit
        return _Numbers(ridge, (25 * radius * most) ** -2, 25 * radius, 150 * self.scale * root, 2.0, 1 / math.e)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        blank, history, gram = Estimate.zeros(problem.dim), problem.history(), Gram.empty(problem.dim)
        return State(blank, blank, jnp.zeros((), bool), history, history, gram, gram, gram)

    def confidence_set(self, problem: Problem, state: State) -> Ellipsoid:
        numbers = self._numbers(problem)
        return Ellipsoid(state.rough.theta, state.gram.matrix(numbers.ridge), numbers.radius)

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        problem, rows, paper = valid_model(problem), observation.arms.rows, self.variant == "paper"
        numbers = self._numbers(problem)
        ridge = numbers.ridge
        rough = when(state.stale, lambda: state.explored.fit(problem, state.rough, ridge=ridge), state.rough)
        squares = squared_widths(state.gram.matrix(ridge), rows)
        explore = squares.max() >= numbers.trigger

        switch = ~explore & (state.hessian.volume(ridge) > state.frozen.volume(ridge) + math.log(numbers.growth))
        keywords: Any = {"norm_bound": problem.norm_bound} if paper else {"ridge": ridge}
        switched = when(switch, lambda: state.exploited.fit(problem, state.switched, **keywords), state.switched)
        frozen = optax.tree.where(switch, state.hessian, state.frozen)

        z, widths = rows @ rough.theta, numbers.radius * jnp.sqrt(squares)
        center = switched.theta if paper else (rough.theta + switched.theta) / 2
        index = rows @ center + Ellipsoid(center, frozen.matrix(ridge), numbers.bonus).widths(rows)
        index = jnp.where(z + widths < (z - widths).max(), -jnp.inf, index)
        arm = observation.arms.argmax(jnp.where(explore, squares, index), key)

        weight = ~explore * numbers.discount * problem.family.curvature(arm.features @ rough.theta)
        hessian, fresh = state.hessian.add(arm.features, weight), jnp.zeros((), bool)
        state = state._replace(switched=switched, rough=rough, stale=fresh, hessian=hessian, frozen=frozen)
        return state, Decision(arm=arm, memo=explore)

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        explored = feedback.memo * 1.0
        return state._replace(
            stale=state.stale | feedback.memo,
            explored=state.explored.add(feedback, explored),
            exploited=state.exploited.add(feedback, 1 - explored if self.variant == "paper" else 1.0),
            gram=state.gram.add(feedback.arm.features, explored),
        )
