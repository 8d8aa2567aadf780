"""Weights that fall with the age of a reward, and their tuning."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from glbjax.protocol import Estimate, Feedback, Gram, History, Problem
from glbjax.protocol.constants import Constants


def _within_limits(problem: Problem, rate: Array) -> Array:
    """1 - rate, for a memory of 2 to T rounds."""
    return 1 - jnp.minimum(jnp.maximum(rate, 1 / problem.horizon), 0.5)


def from_path_length(problem: Problem, given: ArrayLike | None, kappa: ArrayLike = 1.0) -> Array:
    """The given discount, or else 1 - √(P/(kappa·d·T)). A problem that tells no path length counts as P = 0."""
    if given is not None:
        return jnp.asarray(given, float)
    path_length = 0.0 if problem.path_length is None else problem.path_length * problem.arm_bound
    return _within_limits(problem, jnp.sqrt(path_length / (kappa * problem.dim * float(problem.horizon))))


def from_changes(problem: Problem, given: ArrayLike | None) -> Array:
    """The given discount, or else 1 - (Γ/(√kappa·d·T))^(2/3) for Γ jumps. With no Γ it is `from_path_length`."""
    if given is not None or problem.n_changes is None:
        return from_path_length(problem, given)
    rounds = jnp.sqrt(Constants.of(problem).kappa) * problem.dim * float(problem.horizon)
    return _within_limits(problem, (jnp.asarray(problem.n_changes) / rounds) ** (2 / 3))


class Clock(NamedTuple):
    """It keeps round s at the weight discount^(t - 1 - s) in the choice of round t, however late its reward comes."""

    chosen: Array
    """The last round that was chosen in."""
    faded: Array
    """The round whose reward has the weight 1."""

    @staticmethod
    def start() -> "Clock":
        return Clock(jnp.zeros((), int), jnp.zeros((), int))

    def at_choice(self, t: Array, discount: Array) -> tuple["Clock", Array]:
        """The clock at the choice of round t, and the factor that the weights must first be multiplied by."""
        t = jnp.asarray(t, int)
        faded = jnp.maximum(self.faded, t - 1)
        return Clock(t, faded), discount ** (faded - self.faded).astype(float)

    def at_reward(self, feedback: Feedback, discount: Array) -> tuple["Clock", Array, Array]:
        """The same for a feedback, with the weight that it enters with. A row of a log is a round of its own."""
        factor = discount ** (self.chosen - self.faded).astype(float)
        if feedback.from_log:
            factor *= discount
        weight = discount ** jnp.maximum(self.chosen - feedback.t, 0).astype(float)
        return Clock(self.chosen, self.chosen), factor, weight


class Weighted(NamedTuple):
    """A fit, its history and their Gram matrix, under a discount."""

    fit: Estimate
    history: History
    gram: Gram
    squares: Array
    """The sum of the squared weights."""
    clock: Clock

    @staticmethod
    def start(problem: Problem) -> "Weighted":
        return Weighted(
            Estimate.zeros(problem.dim), problem.history(), Gram.empty(problem.dim), jnp.zeros(()), Clock.start()
        )

    def _scaled(self, clock: Clock, factor: Array) -> "Weighted":
        history = self.history.discounted(factor)
        return Weighted(self.fit, history, self.gram.scaled(factor), self.squares * factor**2, clock)

    def at_choice(self, t: Array, discount: Array) -> "Weighted":
        return self._scaled(*self.clock.at_choice(t, discount))

    def add(self, feedback: Feedback, discount: Array) -> "Weighted":
        clock, factor, weight = self.clock.at_reward(feedback, discount)
        state = self._scaled(clock, factor)
        return state._replace(
            history=state.history.add(feedback, weight),
            gram=state.gram.add(feedback.arm.features, weight),
            squares=state.squares + weight**2,
        )
