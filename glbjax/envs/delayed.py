"""Rewards that arrive late, or in batches."""

import dataclasses

import equinox as eqx
from jaxtyping import PRNGKeyArray

from glbjax import validation
from glbjax.protocol import Environment, InputError, Instance, Movable, Problem, Wrapper
from glbjax.protocol.environment import checked_environment

_TWICE = "this environment is delayed already; give delay and batch to one Delayed"


class _Late(Wrapper):
    """It changes only the problem, so it is a `Wrapper` of the rest."""

    delay: int = eqx.field(static=True)
    batch: int = eqx.field(static=True)

    def problem(self, horizon: int) -> Problem:
        problem = self.base.problem(horizon)
        if problem.delayed:
            raise InputError(_TWICE)
        return dataclasses.replace(problem, delay=self.delay, batch=self.batch)

    @property
    def follows_fixed_model(self) -> bool:
        return self.base.follows_fixed_model

    def movable(self) -> Movable | None:
        return self.base.movable()


class Delayed(Environment):
    """Another environment, whose rewards reach the policy late or in batches.

    Args:
        env: The environment.
        delay: The further choices that are made before a reward is known. At 0, it is known before the next.
        batch: The known rewards are handed over only after every this many rounds.
    """

    env: Environment
    delay: int = eqx.field(static=True)
    batch: int = eqx.field(static=True)

    def __init__(self, env: Environment, *, delay: int = 0, batch: int = 1) -> None:
        self.env = checked_environment(env)
        if isinstance(env, Delayed) and not env._prompt:
            raise InputError(_TWICE)
        self.delay = validation.integer("delay", delay, minimum=0, maximum=10**9)
        self.batch = validation.integer("batch", batch, minimum=1, maximum=10**9)

    @property
    def _prompt(self) -> bool:
        return self.delay == 0 and self.batch == 1

    def check(self, horizon: int) -> None:
        self.env.check(horizon)

    def instance(self, key: PRNGKeyArray) -> Instance:
        base = self.env.instance(key)
        if self._prompt:
            return base
        return _Late(base, self.delay, self.batch)
