"""The environment protocol."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from glbjax.core.arms import Arm, ArmSet
from glbjax.core.records import Feedback, Observation, Problem
from glbjax.errors import InputError


class Timing(NamedTuple):
    """When rewards reach the policy."""

    delay: int
    batch: int

    def known(self, t: Array) -> Array:
        """How many rounds' rewards the policy has when it chooses in round t."""
        return jnp.maximum((t - 1) // self.batch * self.batch - self.delay, 0)

    def most_owed(self, horizon: int) -> int:
        """How many rewards must be kept at once. None is kept for a delivery that never comes."""
        return 1 if max(self.delay + 1, self.batch) >= horizon else min(self.delay + self.batch, horizon)


PROMPT = Timing(0, 1)


class Environment(eqx.Module):
    """A distribution over bandit problems, of which each seed draws one."""

    @abc.abstractmethod
    def instance(self, key: PRNGKeyArray) -> "Instance":
        """The problem that one seed meets. It must depend on nothing but `key` and the fields."""

    def check(self, horizon: int) -> None:
        """Raises ValueError, on the host, if the environment cannot run for `horizon` rounds."""

    @property
    def _timing(self) -> Timing:
        return PROMPT


def checked_environment(env: Any) -> Environment:
    if not isinstance(env, Environment):
        raise InputError(f"env must be one environment, such as gb.envs.FixedArms(...), got {type(env).__name__}")
    return env


class Instance(Environment):
    """One bandit problem, written for one seed. It is also the environment that gives every seed this problem.

    Rounds `t` count from 1. `state` is whatever `init` returns and `update` makes of it.
    """

    def instance(self, key: PRNGKeyArray) -> "Instance":
        return self

    @abc.abstractmethod
    def problem(self, horizon: int) -> Problem:
        """What the policy is told."""

    @abc.abstractmethod
    def theta(self, state: Any, t: Array) -> Float[Array, " dim"]:
        """theta* in round t."""

    @abc.abstractmethod
    def arms(self, state: Any, t: Array, key: PRNGKeyArray) -> ArmSet:
        """The arms on offer in round t. They must be `problem.arms`, unless that is None."""

    def init(self, key: PRNGKeyArray) -> Any:
        """The state before round 1: any pytree of arrays."""
        return None

    def update(self, state: Any, feedback: Feedback) -> Any:
        """The state after a round, given what was played and won in it."""
        return state

    def pull(self, problem: Problem, state: Any, observation: Observation, arm: Arm, key: PRNGKeyArray) -> Array:
        """The reward of one pull. By default it follows the problem's family."""
        return problem.family.sample(key, arm.features @ self.theta(state, observation.t))

    def regret(self, problem: Problem, state: Any, observation: Observation, arm: Arm) -> Array:
        """The best mean on offer, less the arm's. Exactly 0 marks a best arm."""
        return problem.family.gap(*observation.arms._values(self.theta(state, observation.t), arm))
