"""The frame of every policy that warms up, and then plays the best arm under some fit of its history."""

import abc
from typing import ClassVar, NamedTuple

import equinox as eqx
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax._backend import keys
from glbjax.core.arms import Arm
from glbjax.core.history import History
from glbjax.core.policy import Policy
from glbjax.core.records import Decision, Feedback, Observation, Problem
from glbjax.errors import InputError
from glbjax.policies.parts.warmup import Warmup, start_warmup
from glbjax.solvers.estimate import Estimate

Fits = tuple[Estimate, ...]


class State(NamedTuple):
    history: History
    fits: Fits
    warmup: Warmup


class FittedPolicy(Policy):
    """A subclass supplies `parameter`, the theta to play by."""

    ridge: float
    warmup: int | None = eqx.field(static=True)
    warmup_design: str = eqx.field(static=True)
    _n_fits: ClassVar[int] = 1
    _warmup_per_feature: ClassVar[int] = 0

    def __init__(self, *, ridge: float = 1.0, warmup: int | None = None, warmup_design: str = "g-optimal") -> None:
        self.ridge = validation.real("ridge", ridge, minimum=0)
        self.warmup = None if warmup is None else validation.integer("warmup", warmup, minimum=0)
        self.warmup_design = validation.choice("warmup_design", warmup_design, ("g-optimal", "uniform"))

    @abc.abstractmethod
    def parameter(self, problem: Problem, history: History, fits: Fits, key: PRNGKeyArray) -> tuple[Fits, Array]:
        """This round's fits, given the last round's, and the theta whose best arm is played."""

    def arm(self, problem: Problem, observation: Observation, theta: Array, key: PRNGKeyArray) -> Arm:
        return observation.arms.best(theta, key)

    def _warmup_rounds(self, problem: Problem) -> int:
        return self._warmup_per_feature * problem.dim if self.warmup is None else self.warmup

    def check(self, problem: Problem) -> None:
        if self.ridge > 0:
            return
        if problem.rank < problem.dim:
            raise InputError(
                f"{type(self).__name__} has ridge=0, but the arms span only {problem.rank} of {problem.dim} "
                "dimensions, so the fit has no unique solution; use a positive ridge"
            )
        if self._warmup_rounds(problem) < problem.dim:
            raise InputError(
                f"{type(self).__name__} has ridge=0, so its first fit needs a warmup of at least {problem.dim} "
                f"rounds, one for each dimension, not {self._warmup_rounds(problem)}"
            )

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        warmup = start_warmup(problem, self._warmup_rounds(problem), self.warmup_design, key)
        return State(problem.history(), (Estimate.zeros(problem.dim),) * self._n_fits, warmup)

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        def explore() -> tuple[Fits, Warmup, Arm]:
            warmup, arm = state.warmup.select(observation.arms, key)
            return state.fits, warmup, arm

        def exploit() -> tuple[Fits, Warmup, Arm]:
            noise_key, tie_key = keys.pair(key)
            fits, theta = self.parameter(problem, state.history, state.fits, noise_key)
            return fits, state.warmup, self.arm(problem, observation, theta, tie_key)

        rounds = self._warmup_rounds(problem)
        fits, warmup, arm = lax.cond(observation.t <= rounds, explore, exploit) if rounds else exploit()
        return State(state.history, fits, warmup), Decision(arm=arm)

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        return state._replace(history=state.history.add(feedback))
