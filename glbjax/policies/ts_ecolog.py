"""The Thompson sampler of Faury, Abeille, Jun and Calauzènes (2022)."""

import math
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax.core import scope
from glbjax.core.arms import Arm, ArmSet, Ball, FiniteArms
from glbjax.core.buffer import RowBuffer
from glbjax.core.records import Decision, Feedback, Observation, Problem
from glbjax.core.sets import Ellipsoid
from glbjax.errors import InputError
from glbjax.policies.parts.constants import Constants
from glbjax.policies.parts.ecolog import PAPER, CodeLearner, nu
from glbjax.policies.widths import Gram, Sampling, VariedPolicy
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.kernels.linalg import raised, squared_widths, whitened
from glbjax.solvers.online import implicit_step

_DRAWS = 100


class State(NamedTuple):
    """The learner works on phi, where theta = rough + whitener·phi, so that the warm-up's ellipsoid is a ball."""

    rough: Estimate
    phi: Estimate
    whitener: Array
    warm: Array
    rows: RowBuffer
    design: Gram
    gram: Gram

    @property
    def theta(self) -> Array:
        return self.rough.theta + self.whitener @ self.phi.theta


class TSECOLog(Sampling, VariedPolicy):
    """Thompson sampling around an implicit online step on the logistic loss (Faury et al. 2022).

    A warm-up of the widest arms gives an ellipsoid, which holds the steps and the draws. After 100 draws outside it,
    the last is projected. The paper's warm-up has about 10¹⁰ rounds, so `warmup` is 3 for each feature by default,
    which voids the guarantee. The paper's constants are unconfirmed: they could not be checked against its text.

    `variant="code"` draws from the ellipsoid of `AdaOFUECOLog(variant="code")`, with no warm-up and no rejection.
    """

    warmup: int | None = eqx.field(static=True)
    _uses_kappa: ClassVar[bool] = True
    _scope: ClassVar = scope.Scope(PAPER, "K·d + d³", scope.BERNOULLI, proven_arms=scope.CONSTANT)

    def __init__(
        self,
        *,
        delta: float = 0.05,
        scale: float = 1.0,
        ridge: float | None = None,
        variant: str = "paper",
        warmup: int | None = None,
    ) -> None:
        VariedPolicy.__init__(self, delta=delta, scale=scale, ridge=ridge, variant=variant)
        self.warmup = None if warmup is None else validation.integer("warmup", warmup, minimum=0)
        if warmup and variant == "code":
            raise InputError('variant="code" has no warm-up')

    def _warm_up(self, problem: Problem) -> tuple[int, Array, Array]:
        """Its rounds, its ridge, and the radius of its ellipsoid."""
        rounds, c = min(problem.horizon, 3 * problem.dim if self.warmup is None else self.warmup), Constants.of(problem)
        ridge = problem.dim * jnp.log((4 + rounds / 4) / self.delta)
        return rounds, ridge * c.unit, (2.5 + (c.bound + 1.5) ** 2 + c.bound) * (c.bound + 1.5) * jnp.sqrt(ridge)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State | CodeLearner:
        if self.variant == "code":
            return CodeLearner.first(problem.dim)
        blank, gram = Estimate.zeros(problem.dim), Gram.empty(problem.dim)
        rows = RowBuffer.empty(problem.dim, max(1, self._warm_up(problem)[0]))
        return State(blank, blank, jnp.eye(problem.dim), jnp.zeros((), bool), rows, gram, gram)

    def ellipsoid(self, problem: Problem, state: Any) -> Ellipsoid:
        if self.variant == "code":
            return state.ellipsoid(problem, self.ridge, self.delta)
        c, d, t = Constants.of(problem), problem.dim, state.gram.t
        ridge = c.paper_ridge(self.ridge, 1.0)
        square = 8 * ridge * c.bound**2 + 6 + 4 * jnp.log(t) + 9 * nu(t, self.delta)
        square += 18 * math.e * d * jnp.log1p(t / (4 * d))
        return Ellipsoid(state.theta, state.gram.matrix(ridge * c.unit), jnp.sqrt(square))

    def _widest(self, problem: Problem, state: State, arms: ArmSet, key: PRNGKeyArray) -> tuple[State, Arm]:
        # On the ball the matrix stays diagonal, so a basis vector is always among the widest.
        finite = FiniteArms(jnp.eye(problem.dim)) if isinstance(arms, Ball) else arms
        arm = finite.argmax(squared_widths(state.design.matrix(self._warm_up(problem)[1]), finite.rows), key)
        design = state.design.add(arm.features, 1 / Constants.of(problem).kappa)
        return state._replace(design=design), arms.along(arm.features) if isinstance(arms, Ball) else arm

    def _drawn(self, problem: Problem, state: State, arms: ArmSet, key: PRNGKeyArray) -> tuple[State, Arm]:
        _, ridge, radius = self._warm_up(problem)
        ellipsoid, matrix = self.confidence_set(problem, state), state.design.matrix(ridge)

        def draw(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            move = ellipsoid.draw(jax.random.fold_in(key, carry[0] + 1)) - state.rough.theta
            return carry[0] + 1, move, jnp.sqrt((move[:, None] * matrix * move).sum()) / radius

        first = (jnp.zeros((), jnp.int32), jnp.zeros(problem.dim), jnp.full((), jnp.inf, float))
        _, move, length = lax.while_loop(lambda carry: (carry[2] > 1) & (carry[0] < _DRAWS), draw, first)
        return state, arms.best(state.rough.theta + move / jnp.maximum(length, 1), jax.random.fold_in(key, 0))

    def select(self, problem: Problem, state: Any, observation: Observation, key: PRNGKeyArray) -> tuple[Any, Decision]:
        if self.variant == "code":
            return super().select(problem, state, observation, key)
        (rounds, ridge, _), arms = self._warm_up(problem), observation.arms

        def settle() -> tuple[Estimate, Array]:
            whitener = whitened(raised(state.design.matrix(ridge)), jnp.eye(problem.dim))
            return state.rows.fit(problem, ridge=ridge), whitener

        rough, whitener = lax.cond(observation.t == rounds + 1, settle, lambda: (state.rough, state.whitener))
        ready = state._replace(rough=rough, whitener=whitener, warm=observation.t > rounds)

        def branch(method: Any) -> Any:
            after, arm = method(problem, ready, arms, key)
            return after.design, arm

        design, arm = lax.cond(observation.t <= rounds, lambda: branch(self._widest), lambda: branch(self._drawn))
        return ready._replace(design=design), Decision(arm=arm)

    def update(self, problem: Problem, state: Any, feedback: Feedback, key: PRNGKeyArray) -> State | CodeLearner:
        if self.variant == "code":
            return state.add(problem, feedback, self.ridge)
        x, whitener, radius = feedback.arm.features, state.whitener, self._warm_up(problem)[2]
        # 2h·W with h = 1/3, as small products that vectorise over the seeds.
        half = (self.ellipsoid(problem, state).matrix[:, :, None] * whitener).sum(axis=1)
        matrix = 2 / 3 * (whitener[:, :, None] * half[:, None]).sum(axis=0)
        row = jnp.array([x @ state.rough.theta, 1, feedback.reward])
        moved = implicit_step(state.phi.theta, matrix, radius, x @ whitener, row)
        state = state._replace(
            phi=optax.tree.where(state.warm, moved, state.phi), rows=state.rows.add(feedback, ~state.warm)
        )
        return state._replace(gram=state.gram.add(x, state.warm * problem.family.curvature(x @ state.theta)))

    def diagnostics(self, state: Any) -> dict[str, Array]:
        return {"estimate": state.theta if self.variant == "paper" else state.estimate.theta}
