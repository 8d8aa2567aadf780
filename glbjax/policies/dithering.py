"""The frame of the policies that add undirected noise to the greedy choice."""

import abc

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax.core.arms import Arm
from glbjax.core.history import History
from glbjax.core.records import Observation, Problem
from glbjax.policies.fitted import Fits, FittedPolicy


class Dithering(FittedPolicy):
    scale: float
    decay: float

    def __init__(
        self,
        *,
        scale: float = 0.05,
        decay: float = 0.0,
        ridge: float = 1.0,
        warmup: int | None = None,
        warmup_design: str = "g-optimal",
    ) -> None:
        super().__init__(ridge=ridge, warmup=warmup, warmup_design=warmup_design)
        self.scale = validation.real("scale", scale, minimum=0)
        self.decay = validation.real("decay", decay, minimum=0)

    def level(self, t: Array) -> Array:
        return self.scale * jnp.asarray(t, float) ** -self.decay

    def parameter(self, problem: Problem, history: History, fits: Fits, key: PRNGKeyArray) -> tuple[Fits, Array]:
        plain = history.fit(problem, fits[0], ridge=self.ridge)
        return (plain,), plain.theta

    @abc.abstractmethod
    def arm(self, problem: Problem, observation: Observation, theta: Array, key: PRNGKeyArray) -> Arm:
        """The choice, given the plain fit."""
