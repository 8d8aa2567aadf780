"""Eckles and Kaptein (2014)."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from glbjax.protocol import (
    Decision,
    Estimate,
    Feedback,
    Observation,
    Policy,
    Problem,
    Rows,
    fields,
    keys,
    samplers,
    scope,
    when,
)
from glbjax.protocol.history import History

_AT_LEAST = 1 - np.cumsum([math.exp(-1) / math.factorial(count) for count in range(12)])
"""The probabilities that a Poisson count of mean 1 is at least 1, 2 and so on. The next is below 1e-10."""


def _has_counts(problem: Problem) -> bool:
    """Whether each arm's counts of ones and zeros say all about its rewards."""
    return scope.FIXED.holds(problem) and scope.BERNOULLI.holds(problem)


class _Resample(History):
    given: Rows

    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> History:
        raise TypeError("a resample is only fitted")

    def rows(self, problem: Problem) -> Rows:
        return self.given


class State(NamedTuple):
    fit: Estimate
    history: History


class BootstrapTS(Policy):
    """Plays the best arm under the fit to a bootstrap of the rewards (Eckles and Kaptein 2014).

    Each round gives every past reward a fresh Poisson weight of mean 1. The paper keeps many fits instead, with weights
    of 0 or 2; that is unconfirmed, since it was not checked against the paper. The fit also gets the shift
    scale·√ridge·N(0, I), without which an arm whose first rewards were 0 can be lost for good.

    Except on fixed arms with Bernoulli rewards, it keeps every reward, and each round reads them all.

    Args:
        scale: Multiplies the noise on the prior, and not the bootstrap's weights.
        ridge: The weight of the fit's penalty, ridge·‖theta‖²/2.
    """

    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float = fields.positive("ridge", 1.0)
    paper_scope = scope.Scope("Eckles and Kaptein (2014)", "fit, to every reward")

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        history = problem.history() if _has_counts(problem) else problem.history(rows=problem.capacity)
        return State(Estimate.zeros(problem.dim), history)

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        weight_key, shift_key, tie_key = jax.random.split(key, 3)
        rows = state.history.rows(problem)
        if _has_counts(problem):
            ones, zeros = samplers.poisson(weight_key, jnp.stack([rows.total, rows.count - rows.total]))
            rows = rows._replace(count=ones + zeros, total=ones)
        else:
            draws = keys.uniform(weight_key, rows.count.shape)
            weights = sum((draws < chance).astype(float) for chance in _AT_LEAST.tolist())
            rows = rows._replace(count=weights * rows.count, total=weights * rows.total)
        shift = self.scale * jnp.sqrt(self.ridge) * keys.normal(shift_key, (problem.dim,))
        resample = _Resample(rows)
        fit = resample.fit(problem, state.fit, ridge=self.ridge, shift=shift)
        # The last fit can be a hopeless start, far out along a row that its own resample lacked.
        fit = when(jnp.logical_not(fit.converged), lambda: resample.fit(problem, ridge=self.ridge, shift=shift), fit)
        return State(fit, state.history), Decision(arm=observation.arms.best(fit.theta, tie_key))

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        return State(state.fit, state.history.add(feedback))
