"""The rounds of one seed, a whole repeated decision at a time."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array

from glbjax.core.environment import PROMPT, Environment
from glbjax.core.policy import Policy
from glbjax.core.records import Decision, Observation
from glbjax.envs.stationary import Stationary
from glbjax.rounds.loop import Carry, Plan, Run


class JumpingRun(Run):
    """A run whose steps are decisions, not rounds. It needs float64.

    The seeds of a block take their steps together, and so are in different rounds. One that has reached the horizon
    replays its last round, uncounted, until the others have too: masking its state instead would copy its history.
    """

    instance: Stationary

    def __init__(self, env: Environment, policy: Policy, plan: Plan, seed: Array, index: Array) -> None:
        super().__init__(env, policy, plan, seed, index)
        self.problem = dataclasses.replace(self.problem, capacity=plan.decisions or 0, _jumping=True)

    def _now(self, step: Array, played: Array) -> Array:
        return jnp.minimum(played + 1, self.horizon)

    def _pull(
        self, state: Any, env_state: Any, observation: Observation, decision: Decision, key: Array
    ) -> tuple[Array, Array]:
        wanted = jnp.asarray(self.policy.repeats(self.problem, state, decision), float)
        count = jnp.fmax(jnp.minimum(jnp.floor(wanted), self.horizon - observation.t + 1), 1)
        return self.instance._pull_repeatedly(decision.arm, count, key), count

    def _step(self, step: Array, carry: Carry) -> Carry:
        after = super()._step(step, carry)
        return after._replace(tally=optax.tree.where(carry.tally.played < self.horizon, after.tally, carry.tally))


def can_jump(run: Run) -> bool:
    """Whether one draw for all the rounds of a decision has exactly the distribution of playing them."""
    instance = run.instance
    constant = isinstance(instance, Stationary) and run.problem.arms is not None
    return constant and run.timing == PROMPT and run.problem.family.sums_in_one_draw


def run_of(env: Environment, policy: Policy, plan: Plan, seed: Array, index: Array) -> Run:
    """The kind of run that the plan asks for."""
    return (Run if plan.decisions is None else JumpingRun)(env, policy, plan, seed, index)
