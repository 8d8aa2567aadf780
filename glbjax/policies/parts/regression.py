"""Ridge regression, kept as running sums: its confidence sets, and the rule by which it is solved only now and then."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax.protocol import (
    Arm,
    ArmSet,
    Decision,
    Ellipsoid,
    Estimate,
    Feedback,
    Gram,
    Problem,
    RunningSum,
    keys,
    solve,
    when,
)
from glbjax.protocol.constants import Constants, noise_scale
from glbjax.protocol.matrices import log_determinant, raised, whitened


class Regression(NamedTuple):
    gram: Gram
    moment: RunningSum
    """Σ y·x."""

    @staticmethod
    def empty(dim: int) -> "Regression":
        return Regression(Gram.empty(dim), RunningSum.zeros((dim,)))

    def add(self, x: Array, y: Array, weight: ArrayLike = 1.0) -> "Regression":
        return Regression(self.gram.add(x, weight), self.moment.add(weight * y * x))

    def told(self, problem: Problem, feedback: Feedback) -> "Regression":
        """With each reward that a feedback has seen."""

        def take_in(regression: Regression, row: Feedback) -> Regression:
            return regression.add(row.arm.features, row.reward, row.count != 0)

        return problem.action.each_row(feedback, take_in, self)

    def theta(self, ridge: ArrayLike, shift: ArrayLike = 0.0) -> Array:
        return solve(self.gram.matrix(ridge), self.moment.value + shift)

    def ellipsoid(self, problem: Problem, ridge: ArrayLike | None, delta: float, scale: float) -> Ellipsoid:
        """The set of Abbasi-Yadkori, Pál and Szepesvári (2011), with its radius times `scale`.

        The radius is sigma·√(2·ln(1/delta) + ln det(V/ridge)) + √ridge·S, and the ridge is sigma²/S² by default.
        """
        sigma = noise_scale(problem)
        if ridge is None:
            ridge = (sigma / problem.norm_bound) ** 2
        noise = sigma * jnp.sqrt(self.gram.volume(ridge) - 2 * jnp.log(delta))
        bias = jnp.sqrt(ridge) * problem.norm_bound
        return Ellipsoid(self.theta(ridge), self.gram.matrix(ridge), scale * (noise + bias))


PAPER = "Flynn, Reeb, Kandemir and Peters (2023)"


def mixture_ridge(problem: Problem, ridge: ArrayLike | None) -> Array:
    """sigma²/c, where c is the variance of the mixture over theta. By default c is 1."""
    constants = Constants.of(problem)
    return constants.paper_ridge(ridge, noise_scale(problem) ** 2) * constants.unit


def noise_allowance(problem: Problem, regression: Regression, ridge: Array, delta: ArrayLike) -> Array:
    """sigma²·(ln det(V/ridge) + 2·ln(1/delta))."""
    return noise_scale(problem) ** 2 * (regression.gram.volume(ridge) - 2 * jnp.log(delta))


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
