"""The Thompson sampler of Faury, Abeille, Jun and Calauzènes (2022)."""

import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from glbjax.core import scope
from glbjax.core.arms import Arm, ArmSet, Ball, FiniteArms
from glbjax.core.history import History
from glbjax.core.matrices import Gram
from glbjax.core.policy import Policy
from glbjax.core.problem import Problem
from glbjax.core.records import Decision, Feedback, Observation
from glbjax.core.sets import Ellipsoid
from glbjax.errors import InputError
from glbjax.policies.parts import fields
from glbjax.policies.parts.constants import Constants, check_bounds
from glbjax.policies.parts.ecolog import PAPER, CodeState, nu
from glbjax.policies.parts.fitted import usual_warmup
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.kernels.linalg import raised, squared_widths, whitened
from glbjax.solvers.online import implicit_step

_DRAWS = 100


class State(NamedTuple):
    """The steps work on phi, where theta = rough + whitener·phi, so that the warm-up's ellipsoid is a ball."""

    rough: Estimate
    """The fit to the warm-up."""
    phi: Estimate
    whitener: Array
    warm: Array
    """Whether the warm-up is over."""
    rows: History
    """Those of the warm-up."""
    design: Gram
    """The warm-up's matrix."""
    gram: Gram

    @property
    def theta(self) -> Array:
        return self.rough.theta + self.whitener @ self.phi.theta


class _WarmupSizes(NamedTuple):
    rounds: int
    ridge: Array
    radius: Array
    """That of the warm-up's ellipsoid."""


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
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    variant: str = fields.variant()
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    proven_settings: ClassVar = {"scale": 1, "variant": "paper"}
    paper_scope: ClassVar = scope.Scope(PAPER, "K·d + d³", scope.BERNOULLI, proven_arms=scope.CONSTANT)

    def __check_init__(self) -> None:
        if self.warmup and self.variant == "code":
            raise InputError('variant="code" has no warm-up')

    def check(self, problem: Problem) -> None:
        check_bounds(type(self).__name__, problem, uses_kappa=True)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State | CodeState:
        if self.variant == "code":
            return CodeState.start(problem.dim)
        return State(
            rough=Estimate.zeros(problem.dim),
            phi=Estimate.zeros(problem.dim),
            whitener=jnp.eye(problem.dim),
            warm=jnp.zeros((), bool),
            rows=problem.history(rows=self._sizes(problem).rounds),
            design=Gram.empty(problem.dim),
            gram=Gram.empty(problem.dim),
        )

    def select(self, problem: Problem, state: Any, observation: Observation, key: PRNGKeyArray) -> tuple[Any, Decision]:
        arms = observation.arms
        if self.variant == "code":
            noise_key, tie_key = jax.random.split(key)
            return state, Decision(arm=arms.best(self.confidence_set(problem, state).draw(noise_key), tie_key))
        sizes = self._sizes(problem)

        def settle() -> tuple[Estimate, Array]:
            whitener = whitened(raised(state.design.matrix(sizes.ridge)), jnp.eye(problem.dim))
            return state.rows.fit(problem, ridge=sizes.ridge), whitener

        rough, whitener = lax.cond(observation.t == sizes.rounds + 1, settle, lambda: (state.rough, state.whitener))
        ready = state._replace(rough=rough, whitener=whitener, warm=observation.t > sizes.rounds)
        design, arm = lax.cond(
            observation.t <= sizes.rounds,
            lambda: self._widest(problem, ready.design, arms, key),
            lambda: (ready.design, self._drawn(problem, ready, arms, key)),
        )
        return ready._replace(design=design), Decision(arm=arm)

    def update(self, problem: Problem, state: Any, feedback: Feedback, key: PRNGKeyArray) -> Any:
        if self.variant == "code":
            return state.add(problem, feedback, self.ridge)
        x = feedback.arm.features
        whitener = state.whitener
        # 2h·W with h = 1/3, as small products that vectorise over the seeds.
        half = (self.confidence_set(problem, state).matrix[:, :, None] * whitener).sum(axis=1)
        matrix = 2 / 3 * (whitener[:, :, None] * half[:, None]).sum(axis=0)
        row = jnp.array([x @ state.rough.theta, 1, feedback.reward])
        moved = implicit_step(state.phi.theta, matrix, self._sizes(problem).radius, x @ whitener, row)

        state = state._replace(phi=optax.tree.where(state.warm, moved, state.phi))
        weight = state.warm * problem.family.curvature(x @ state.theta)
        return state._replace(rows=state.rows.add(feedback, ~state.warm), gram=state.gram.add(x, weight))

    def confidence_set(self, problem: Problem, state: Any) -> Ellipsoid:
        if self.variant == "code":
            return state.ellipsoid(problem, self.ridge, self.delta, self.scale)
        constants = Constants.of(problem)
        ridge = constants.paper_ridge(self.ridge, 1.0)
        t = state.gram.t
        square = 8 * ridge * constants.bound**2 + 6 + 4 * jnp.log(t) + 9 * nu(t, self.delta)
        square += 18 * math.e * problem.dim * jnp.log1p(t / (4 * problem.dim))
        return Ellipsoid(state.theta, state.gram.matrix(ridge * constants.unit), self.scale * jnp.sqrt(square))

    def diagnostics(self, state: Any) -> dict[str, Array]:
        return {"estimate": state.theta}

    def _sizes(self, problem: Problem) -> _WarmupSizes:
        constants = Constants.of(problem)
        rounds = min(problem.horizon, usual_warmup(problem, self.warmup))
        ridge = problem.dim * jnp.log((4 + rounds / 4) / self.delta)
        padded = constants.bound + 1.5
        radius = (2.5 + padded**2 + constants.bound) * padded * jnp.sqrt(ridge)
        return _WarmupSizes(rounds, ridge * constants.unit, radius)

    def _widest(self, problem: Problem, design: Gram, arms: ArmSet, key: PRNGKeyArray) -> tuple[Gram, Arm]:
        """A round of the warm-up."""
        # On the ball the matrix stays diagonal, so a basis vector is always among the widest.
        listed = arms if arms.finite else FiniteArms(jnp.eye(problem.dim))
        arm = listed.argmax(squared_widths(design.matrix(self._sizes(problem).ridge), listed.rows), key)
        design = design.add(arm.features, 1 / Constants.of(problem).kappa)
        if isinstance(arms, Ball):
            arm = arms.along(arm.features)
        return design, arm

    def _drawn(self, problem: Problem, state: State, arms: ArmSet, key: PRNGKeyArray) -> Arm:
        """The best arm under a draw that lies in the warm-up's ellipsoid."""
        sizes = self._sizes(problem)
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
