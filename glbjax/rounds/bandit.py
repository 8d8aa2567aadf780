"""The environment's side of one seed: its keys, its instance, and when its rewards arrive."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from glbjax._backend import keys
from glbjax.errors import InputError
from glbjax.protocol import ArmSet, Environment, Problem
from glbjax.rounds.states import strong_types

# Stored results depend on these numbers: add streams, but never renumber them.
INSTANCE, ENV_INIT, ARMS, REWARDS, POLICY_INIT, SELECT, UPDATE, METRICS = range(8)


def streams(seed: ArrayLike, index: ArrayLike) -> Array:
    """One seed's keys. The policy has no part in them, so every policy meets the same instances, arms and noise."""
    key = jax.random.fold_in(keys.root(seed), jnp.asarray(index, jnp.uint32))
    return jax.vmap(lambda stream: jax.random.fold_in(key, stream))(jnp.arange(METRICS + 1))


class Bandit:
    """What run number `index` of an environment meets, whichever policy plays."""

    def __init__(self, env: Environment, horizon: int, seed: ArrayLike = 0, index: ArrayLike = 0) -> None:
        self.streams = streams(seed, index)
        self.instance = env.instance(self.streams[INSTANCE]).for_horizon(horizon)
        self.problem = self.instance.problem(horizon)

    def key(self, stream: int, step: Array) -> Array:
        return keys.for_round(self.streams[stream], step)

    def first_state(self) -> Any:
        return strong_types(self.instance.init(self.streams[ENV_INIT]))

    def arms(self, env_state: Any, t: Array) -> ArmSet:
        arms = self.instance.arms(env_state, t, self.key(ARMS, t))
        if not isinstance(arms, ArmSet):
            raise InputError(f"the environment's arms() must return FiniteArms or Ball, got {type(arms).__name__}")
        return arms


def rewards_known(problem: Problem, t: Array) -> Array:
    """How many rounds' rewards the policy has when it chooses in round t."""
    last_delivery = (t - 1) // problem.batch * problem.batch
    return jnp.maximum(last_delivery - problem.delay, 0)


def most_owed(problem: Problem) -> int:
    """How many rewards must be kept at once. None is kept for a delivery that never comes."""
    if max(problem.delay + 1, problem.batch) >= problem.horizon:
        return 1
    return min(problem.delay + problem.batch, problem.horizon)
