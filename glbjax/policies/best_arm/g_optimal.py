"""A fixed design, as a baseline for naming the best arm."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.design import TOLERANCE, solve_design
from glbjax.policies.parts.allocation import fixed_rows
from glbjax.protocol import Decision, Estimate, Feedback, History, Observation, Policy, Problem, fields, scope


class State(NamedTuple):
    fit: Estimate
    history: History
    weights: Array
    owed: Array
    """The pulls by which each arm is behind its share."""
    solved: Array


class GOptimal(Policy):
    """Plays the G-optimal design of the arms, whatever the rewards are.

    Each round plays the arm that is furthest behind its share. The fit, with this `ridge`, is kept only for metrics
    such as `SimpleRegret`.

    Args:
        ridge: The weight of the fit's penalty, ridge·‖theta‖²/2.
    """

    ridge: float = fields.positive("ridge", 1.0)
    paper_scope = scope.Scope(cost="fit", arms=scope.FIXED)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        weights, solved = solve_design(fixed_rows(problem), TOLERANCE)
        return State(Estimate.zeros(problem.dim), problem.history(), weights, jnp.zeros_like(weights), solved)

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        owed = state.owed + state.weights
        arm = observation.arms.argmax(jnp.where(state.weights > 0, owed, -jnp.inf), key)
        owed -= jnp.arange(len(owed)) == arm.index
        fit = state.history.fit(problem, state.fit, ridge=self.ridge)
        # A failed design is reported once.
        after = State(fit, state.history, state.weights, owed, jnp.ones((), bool))
        return after, Decision(arm=dataclasses.replace(arm, solved=state.solved))

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        return state._replace(history=state.history.add(feedback))
