"""When rewards reach the policy. One is known after its delay, and is handed over at the next end of a batch."""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from glbjax.protocol.problem import Problem

NEVER = 2**31 - 1
GROWING = ("doubling", "geometric", "minimax")


def growing_ends(name: str, horizon: int, n_batches: int | None) -> tuple[int, ...]:
    """The last round of each batch. Batches that would be empty are left out."""
    if name == "doubling":
        ends = [2**power for power in range(horizon.bit_length())]
    else:
        assert n_batches is not None
        numbers = np.arange(1, n_batches)
        if name == "geometric":
            powers = numbers / n_batches
        else:
            powers = (2 - 2.0 ** (1 - numbers)) / (2 - 2.0 ** (1 - n_batches))
        ends = [math.floor(float(horizon) ** power * (1 + 1e-13) + 1e-9) for power in powers]
    return tuple(sorted({*ends, horizon}))


class Schedule(NamedTuple):
    """That of a problem. Rounds count from 1."""

    problem: Problem

    def _ends(self) -> np.ndarray:
        """Those that were listed and come before the horizon, after a 0."""
        assert isinstance(self.problem.batch, tuple)
        return np.array([0, *(end for end in self.problem.batch if end < self.problem.horizon)], np.int32)

    @property
    def n_batches(self) -> int:
        if isinstance(self.problem.batch, tuple):
            return len(self._ends())
        return math.ceil(self.problem.horizon / self.problem.batch)

    def last_end(self, t: Array) -> Array:
        """The last round before t that ended a batch, or 0."""
        if not isinstance(self.problem.batch, tuple):
            return (t - 1) // self.problem.batch * self.problem.batch
        return jnp.where(self._ends() < t, self._ends(), 0).max()

    def handed_over(self, t: Array) -> Array:
        """Where the delay is fixed, how many rewards the policy has when it chooses in round t."""
        return jnp.maximum(self.last_end(t) - self.problem.delay, 0)

    def known_after(self, t: Array, key: PRNGKeyArray) -> Array:
        """The round at whose end the reward of round t is known."""
        delay = self.problem.delay
        if self.problem.delay_sampler is None:
            return t + delay
        with jax.enable_x64(False):  # or a run in float64 would draw other delays than one in float32
            drawn = jnp.asarray(self.problem.delay_sampler(key))
        return t + jnp.clip(jnp.fmin(drawn, delay).astype(jnp.int32), 0, delay)

    def most_owed(self) -> int:
        """How many rewards must be kept at once. None is kept for a delivery that never comes."""
        problem = self.problem
        if not isinstance(problem.batch, tuple):
            longest = problem.batch if problem.batch < problem.horizon else 0
        else:
            longest = max((later - end for end, later in itertools.pairwise(self._ends().tolist())), default=0)
        is_too_late = problem.delay_sampler is None and problem.delay + 1 >= problem.horizon
        return 1 if longest == 0 or is_too_late else min(problem.delay + longest, problem.horizon)
