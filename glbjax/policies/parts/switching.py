"""Policies that decide again only once the determinant of their information has grown."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax._backend import keys
from glbjax._backend.summation import RunningSum
from glbjax.policies.parts.regression import Regression
from glbjax.protocol import Arm, ArmSet, Decision, Ellipsoid, Estimate, Feedback, Problem, when
from glbjax.solvers.kernels.linalg import log_determinant, raised, whitened


def has_grown(gain: Array, growth: float) -> Array:
    """Whether det(I + gain) > 1 + growth. It lies between 1 + trace and exp(trace), which mostly decides."""
    trace = jnp.trace(gain)
    limit = jnp.log1p(growth)
    surely = ~(trace <= growth)
    unsure = ~surely & (trace > limit)
    return when(unsure, lambda: log_determinant(jnp.eye(len(gain)) + gain) > limit, surely)


def pulls_until_grown(gain: Array, vector: Array, growth: float) -> Array:
    """How many pulls of one arm make `has_grown` true, if each adds the outer product of `vector` to the gain."""
    # With one arm the gain has rank one, so the determinant is 1 + its trace. A NaN or an overflow gives 1.
    pulls = jnp.floor((growth - jnp.trace(gain)) / (vector @ vector)) + 1
    return jnp.where(pulls >= 1, pulls, 1)


def by_the_clock(dim: int, start: Array) -> Array:
    """In place of a pull's information, a vector that brings a switch once the rounds have grown by the same share.

    An arm whose features are all 0 has none, and would otherwise be kept for good.
    """
    return jnp.eye(dim)[0] / jnp.sqrt(start)


def most_switches(problem: Problem, growth: float) -> float:
    """A generous guess at the switches in a run."""
    return problem.dim * (10 + math.log(problem.horizon)) / math.log1p(growth)


def kept_arm(problem: Problem, arms: ArmSet, arm: Arm, choose: Callable[[], Arm]) -> Arm:
    """The arm of the last switch. Where the arms change, or that one is not on offer, it is `choose()`."""
    if problem.arms is None:
        return choose()
    if arms.restricted:
        return when(~arms.offers(arm), choose, arm)
    return arm


class Frozen(NamedTuple):
    """A regression's ellipsoid at the last switch. With its matrix V = L Lᵀ, det V_t / det V is det(I + gain)."""

    fit: Estimate
    matrix: Array
    radius: Array
    drawn: Array
    """A draw with the ellipsoid's shape, which only a sampler uses."""
    arm: Arm
    whitener: Array
    """L⁻ᵀ."""
    gain: RunningSum
    start: Array
    """The round of the switch."""

    def information(self, x: Array) -> Array:
        """The vector whose outer product one pull of x adds to the gain."""
        return jnp.where(x.any(), x @ self.whitener, by_the_clock(len(x), self.start))

    @property
    def ellipsoid(self) -> Ellipsoid:
        return Ellipsoid(self.fit.theta, self.matrix, self.radius)


class Switching(NamedTuple):
    """A ridge regression that is solved only at a switch."""

    regression: Regression
    frozen: Frozen
    started: Array

    @staticmethod
    def start(dim: int) -> "Switching":
        arm = Arm(features=jnp.zeros(dim), index=jnp.zeros((), jnp.int32))
        nothing = RunningSum.zeros((dim, dim))
        frozen = Frozen(
            Estimate.zeros(dim), jnp.eye(dim), jnp.ones(()), jnp.zeros(dim), arm, jnp.eye(dim), nothing, jnp.ones(())
        )
        return Switching(Regression.empty(dim), frozen, jnp.zeros((), bool))

    def select(
        self,
        problem: Problem,
        arms: ArmSet,
        growth: float,
        ellipsoid_of: Callable[[Regression], Ellipsoid],
        choose: Callable[[Frozen, ArmSet, PRNGKeyArray], Arm],
        key: PRNGKeyArray,
    ) -> tuple["Switching", Decision]:
        """Switches if that is due, and plays by what is frozen."""
        noise_key, tie_key = keys.pair(key)

        def switch() -> Frozen:
            ellipsoid = ellipsoid_of(self.regression)
            frozen = Frozen(
                fit=Estimate(theta=ellipsoid.center),
                matrix=ellipsoid.matrix,
                radius=jnp.asarray(ellipsoid.radius),
                drawn=ellipsoid.draw(noise_key),
                arm=self.frozen.arm,
                whitener=whitened(raised(ellipsoid.matrix), jnp.eye(problem.dim)),
                gain=RunningSum.zeros(ellipsoid.matrix.shape),
                start=self.regression.gram.pulls + 1,
            )
            if problem.arms is None:
                return frozen
            return frozen._replace(arm=choose(frozen, problem.arms, tie_key))

        frozen = when(~self.started | has_grown(self.frozen.gain.value, growth), switch, self.frozen)
        arm = kept_arm(problem, arms, frozen.arm, lambda: choose(frozen, arms, tie_key))
        return Switching(self.regression, frozen, jnp.ones((), bool)), Decision(arm=arm)

    def add(self, feedback: Feedback) -> "Switching":
        x = feedback.arm.features
        vector = self.frozen.information(x)
        gain = self.frozen.gain.add(feedback.count * jnp.outer(vector, vector))
        regression = self.regression.add(x, feedback.reward / feedback.count, feedback.count)
        return Switching(regression, self.frozen._replace(gain=gain), self.started)

    def repeats(self, decision: Decision, growth: float) -> Array:
        return pulls_until_grown(self.frozen.gain.value, self.frozen.information(decision.arm.features), growth)
