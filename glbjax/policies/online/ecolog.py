"""The two methods of Faury, Abeille, Jun and Calauzènes (2022): that of their code, and the one with a warm-up."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax.policies.parts.fitted import usual_warmup
from glbjax.protocol import Arm, Ball, Decision, Estimate, Feedback, FiniteArms, Observation, Problem, RunningSum
from glbjax.protocol.arms import ArmSet
from glbjax.protocol.constants import Constants
from glbjax.protocol.history import History
from glbjax.protocol.matrices import Gram, implicit_step, raised, squared_widths, whitened
from glbjax.protocol.sets import Ellipsoid

PAPER = "Faury, Abeille, Jun and Calauzènes (2022)"


def nu(t: Array, delta: ArrayLike) -> Array:
    """The paper's nu_t(delta)."""
    return 0.5 + 2 * jnp.log(2 * jnp.sqrt(1 + t / 4) / delta)


class CodeState(NamedTuple):
    """The method of the authors' code, with exact steps, and without its abort."""

    estimate: Estimate
    balanced: Estimate
    """The step for one reward of 0 and one of 1."""
    gram: Gram
    excess: RunningSum
    """The data-dependent part of the squared radius."""

    @staticmethod
    def start(dim: int) -> "CodeState":
        return CodeState(Estimate.zeros(dim), Estimate.zeros(dim), Gram.empty(dim), RunningSum.zeros())

    @property
    def theta(self) -> Array:
        return self.estimate.theta

    def add(self, problem: Problem, feedback: Feedback, ridge: ArrayLike | None) -> "CodeState":
        constants = Constants.of(problem)
        x = feedback.arm.features
        bound = jnp.asarray(problem.norm_bound, float)
        matrix = self.gram.matrix(constants.paper_ridge(ridge, 1.0) * constants.unit)
        moved = implicit_step(self.theta, matrix, bound, x, jnp.array([0, 1, feedback.reward]))
        balanced = implicit_step(moved.theta, matrix, bound, x, jnp.array([0.0, 2, 1]))

        z = x @ moved.theta
        apart = balanced.theta - moved.theta
        loss = problem.family.loss_change(z, x @ apart, feedback.count, feedback.reward)
        excess = 2 * (1 + constants.bound) * loss - jnp.sqrt(jnp.abs(apart @ matrix @ apart)) / 2
        return CodeState(moved, balanced, self.gram.add(x, problem.family.curvature(z)), self.excess.add(excess))

    def ellipsoid(self, problem: Problem, ridge: ArrayLike | None, delta: float, scale: float) -> Ellipsoid:
        """The code's set, with its radius times `scale`."""
        constants = Constants.of(problem)
        ridge = constants.paper_ridge(ridge, 1.0)
        root = jnp.sqrt(ridge)
        noise = root / 2 + 2 / root * jnp.log(2 * jnp.sqrt(1 + self.gram.t / (4 * ridge)) / delta)
        square = 2 * ridge * constants.bound**2 + (1 + constants.bound) ** 2 * noise + self.excess.value
        radius = scale * jnp.sqrt(jnp.maximum(square, 0))
        return Ellipsoid(self.theta, self.gram.matrix(ridge * constants.unit), radius)


class Sizes(NamedTuple):
    """Those of the warm-up."""

    rounds: int
    ridge: Array
    radius: Array
    """That of its ellipsoid."""

    @staticmethod
    def of(problem: Problem, warmup: int | None, delta: float) -> "Sizes":
        constants = Constants.of(problem)
        rounds = min(problem.horizon, usual_warmup(problem, warmup))
        ridge = problem.dim * jnp.log((4 + rounds / 4) / delta)
        padded = constants.bound + 1.5
        radius = (2.5 + padded**2 + constants.bound) * padded * jnp.sqrt(ridge)
        return Sizes(rounds, ridge * constants.unit, radius)


class Warmed(NamedTuple):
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

    @staticmethod
    def start(problem: Problem, sizes: Sizes) -> "Warmed":
        return Warmed(
            rough=Estimate.zeros(problem.dim),
            phi=Estimate.zeros(problem.dim),
            whitener=jnp.eye(problem.dim),
            warm=jnp.zeros((), bool),
            rows=problem.history(rows=sizes.rounds),
            design=Gram.empty(problem.dim),
            gram=Gram.empty(problem.dim),
        )

    @property
    def theta(self) -> Array:
        return self.rough.theta + self.whitener @ self.phi.theta

    def after_warmup(
        self,
        problem: Problem,
        sizes: Sizes,
        rule: Callable[["Warmed"], Arm],
        observation: Observation,
        key: PRNGKeyArray,
    ) -> tuple["Warmed", Decision]:
        """Plays the widest arm while the warm-up lasts, and then `rule(state)`."""

        def settle() -> tuple[Estimate, Array]:
            whitener = whitened(raised(self.design.matrix(sizes.ridge)), jnp.eye(problem.dim))
            return self.rows.fit(problem, ridge=sizes.ridge), whitener

        rough, whitener = lax.cond(observation.t == sizes.rounds + 1, settle, lambda: (self.rough, self.whitener))
        ready = self._replace(rough=rough, whitener=whitener, warm=observation.t > sizes.rounds)
        design, arm = lax.cond(
            observation.t <= sizes.rounds,
            lambda: self._widest(problem, sizes, observation.arms, key),
            lambda: (ready.design, rule(ready)),
        )
        return ready._replace(design=design), Decision(arm=arm)

    def _widest(self, problem: Problem, sizes: Sizes, arms: ArmSet, key: PRNGKeyArray) -> tuple[Gram, Arm]:
        """A round of the warm-up."""

        def widest_of(listed: ArmSet) -> Arm:
            return listed.argmax(squared_widths(self.design.matrix(sizes.ridge), listed.rows), key)

        if arms.finite:
            arm = widest_of(arms)
        elif isinstance(arms, Ball):  # there the matrix stays diagonal, so a basis vector is always among the widest
            arm = arms.along(widest_of(FiniteArms(jnp.eye(problem.dim))).features)
        else:
            arm = arms.random(key)
        return self.design.add(arm.features, 1 / Constants.of(problem).kappa), arm

    def add(self, problem: Problem, sizes: Sizes, feedback: Feedback, matrix: Array) -> "Warmed":
        """The state after one reward. `matrix` is that of the present ellipsoid, W."""
        x = feedback.arm.features
        # 2h·W with h = 1/3, as small products that vectorise over the seeds.
        half = (matrix[:, :, None] * self.whitener).sum(axis=1)
        penalty = 2 / 3 * (self.whitener[:, :, None] * half[:, None]).sum(axis=0)
        row = jnp.array([x @ self.rough.theta, 1, feedback.reward])
        moved = implicit_step(self.phi.theta, penalty, sizes.radius, x @ self.whitener, row)

        state = self._replace(phi=optax.tree.where(self.warm, moved, self.phi))
        weight = self.warm * problem.family.curvature(x @ state.theta)
        return state._replace(rows=self.rows.add(feedback, ~self.warm), gram=self.gram.add(x, weight))

    def ellipsoid(self, problem: Problem, ridge: float | None, delta: float, scale: float) -> Ellipsoid:
        """The paper's set, with its radius times `scale`."""
        constants = Constants.of(problem)
        own_ridge = constants.paper_ridge(ridge, 1.0)
        t = self.gram.t
        square = 8 * own_ridge * constants.bound**2 + 6 + 4 * jnp.log(t) + 9 * nu(t, delta)
        square += 18 * math.e * problem.dim * jnp.log1p(t / (4 * problem.dim))
        return Ellipsoid(self.theta, self.gram.matrix(own_ridge * constants.unit), scale * jnp.sqrt(square))
