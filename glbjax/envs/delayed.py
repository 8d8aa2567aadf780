"""Rewards that arrive late, or in batches."""

import equinox as eqx
from jaxtyping import PRNGKeyArray

from glbjax import validation
from glbjax.core.environment import PROMPT, Environment, Instance, Timing, checked_environment
from glbjax.errors import InputError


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
        if env._timing != PROMPT:
            raise InputError("this environment is delayed already; give delay and batch to one Delayed")
        self.delay = validation.integer("delay", delay, minimum=0, maximum=10**9)
        self.batch = validation.integer("batch", batch, minimum=1, maximum=10**9)

    @property
    def _timing(self) -> Timing:
        return Timing(self.delay, self.batch)

    def check(self, horizon: int) -> None:
        self.env.check(horizon)

    def instance(self, key: PRNGKeyArray) -> Instance:
        return self.env.instance(key)
