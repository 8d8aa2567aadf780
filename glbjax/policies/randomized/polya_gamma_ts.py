"""Dumitrascu, Feng and Engelhardt (2018)."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from glbjax.protocol import (
    Decision,
    Estimate,
    Feedback,
    Observation,
    Policy,
    Problem,
    fields,
    keys,
    samplers,
    scope,
    when,
)
from glbjax.protocol.history import History
from glbjax.protocol.matrices import solve
from glbjax.protocol.sets import Ellipsoid

_TERMS = 20


def polya_gamma(key: PRNGKeyArray, trials: Array, z: Array) -> Array:
    """A draw from PG(trials, z). It is a sum of gamma variables, and those past the first 20 are given their mean."""
    order = jnp.arange(1, _TERMS + 1, dtype=float)
    weights = 1 / (2 * math.pi**2 * (order - 0.5) ** 2 + z**2 / 2)
    # A row of a buffer is mostly one trial, and an exponential draw is far cheaper than a gamma draw.
    exponentials = -jnp.log(keys.uniform(key, weights.shape))
    gammas = when(trials != 1, lambda: samplers.gamma(key, jnp.full_like(weights, trials)), exponentials)
    size = jnp.maximum(jnp.abs(z), 1e-6)
    rest = jnp.tanh(size / 2) / (2 * size) - weights.sum()
    return (gammas * weights).sum() + trials * rest


class State(NamedTuple):
    fit: Estimate
    drawn: Array
    """Where the chain stands."""
    history: History


class PolyaGammaTS(Policy):
    """Thompson sampling from the logistic posterior, by a Gibbs sampler (Dumitrascu, Feng and Engelhardt 2018).

    The chain goes on from the last round's draw. A sweep draws a Pólya-Gamma weight for each row of the history, and
    then theta from the normal distribution that those weights give. The draws are approximate, since the chain is short
    and each weight's series is cut at 20 terms. The chain is slow to move where clicks are very rare.

    Args:
        scale: Multiplies the draw's distance from the posterior's mode. The chain itself does not depend on it.
        ridge: The precision of the normal prior.
        sweeps: The sweeps in each round. Each reads the whole history. The paper has 100, or 1 in its streaming form;
            those values are unconfirmed, since they were not checked against it.
    """

    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float = fields.positive("ridge", 1.0)
    sweeps: int = fields.whole("sweeps", 10, minimum=1, maximum=100_000)
    paper_scope = scope.Scope("Dumitrascu, Feng and Engelhardt (2018)", "fit + sweeps·(rows·d² + d³)", scope.BERNOULLI)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        return State(Estimate.zeros(problem.dim), jnp.zeros(problem.dim), problem.history())

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        chain_key, tie_key = jax.random.split(key)
        surplus = state.history.sum(problem, lambda x, count, total: (total - count / 2) * x)

        def sweep(theta: Array, sweep_key: PRNGKeyArray) -> tuple[Array, None]:
            def term(x: Array, count: Array, total: Array, row_key: PRNGKeyArray) -> Array:
                return polya_gamma(row_key, count, (x * theta).sum()) * jnp.outer(x, x)

            weight_key, noise_key = keys.pair(sweep_key)
            precision = state.history.sum(problem, term, weight_key) + self.ridge * jnp.eye(problem.dim)
            return Ellipsoid(solve(precision, surplus), precision, 1.0).draw(noise_key), None

        drawn, _ = lax.scan(sweep, state.drawn, jax.random.split(chain_key, self.sweeps))
        fit = state.history.fit(problem, state.fit, ridge=self.ridge)
        arm = observation.arms.best(fit.theta + self.scale * (drawn - fit.theta), tie_key)
        return State(fit, drawn, state.history), Decision(arm=arm)

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        return state._replace(history=state.history.add(feedback))
