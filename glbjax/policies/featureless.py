"""The frame of the policies that treat each arm on its own."""

import abc

import jax
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax.core.history import History
from glbjax.core.policy import Policy
from glbjax.core.records import Decision, Feedback, Observation, Problem


class Featureless(Policy):
    scale: float

    def __init__(self, *, scale: float = 1.0) -> None:
        self.scale = validation.real("scale", scale, minimum=0, strict=True)

    @abc.abstractmethod
    def scores(self, problem: Problem, count: Array, total: Array, t: Array, key: PRNGKeyArray) -> Array:
        """From each arm's pulls and reward sum."""

    def init(self, problem: Problem, key: PRNGKeyArray) -> History:
        return problem.history()

    def select(
        self, problem: Problem, state: History, observation: Observation, key: PRNGKeyArray
    ) -> tuple[History, Decision]:
        rows, (noise_key, tie_key) = state._rows(problem), jax.random.split(key)
        scores = self.scores(problem, rows.count, rows.total, observation.t * 1.0, noise_key)
        return state, Decision(arm=observation.arms.argmax(scores, tie_key))

    def update(self, problem: Problem, state: History, feedback: Feedback, key: PRNGKeyArray) -> History:
        return state.add(feedback)
