"""A theta* that moves."""

import dataclasses
import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax._backend import keys
from glbjax.envs.checks import check_natural
from glbjax.envs.moving import Moving, movable
from glbjax.protocol import Environment, Feedback, InputError, Instance, Problem
from glbjax.protocol.environment import checked_environment

_NEVER = 2**31 - 1


class _Wandering(Moving):
    """Its state is a standard normal vector, whose direction the moving part of theta* takes."""

    key: PRNGKeyArray
    rate: ArrayLike
    jump_every: ArrayLike
    wanders: bool = eqx.field(static=True)

    def _moving(self, vector: Array) -> Array:
        return jnp.where(self.base.constant, 0, vector)

    def _along(self, vector: Array, length: Array) -> Array:
        return vector * length / jnp.maximum(jnp.linalg.norm(vector), jnp.finfo(vector.dtype).tiny ** 0.25)

    def problem(self, horizon: int) -> Problem:
        """The path length is near its mean: each step is taken at its root mean square."""
        length = jnp.linalg.norm(self._moving(self.base.truth))
        free = 1 - 1 / jnp.maximum(jnp.sum(~jnp.asarray(self.base.constant)), 1)
        step = jnp.sqrt(-2 * jnp.expm1(-jnp.asarray(self.rate)) * free)
        n_jumps = jnp.floor((horizon - 1.0) / self.jump_every)
        path_length = length * ((horizon - 1.0 - n_jumps) * step + n_jumps * math.sqrt(2))
        n_changes = None if self.wanders else n_jumps
        return dataclasses.replace(self.source.problem(horizon), path_length=path_length, n_changes=n_changes)

    def init(self, key: PRNGKeyArray) -> Array:
        moving_features = jnp.sum(~jnp.asarray(self.base.constant))
        return self._along(self._moving(self.base.whitened()), jnp.sqrt(moving_features))

    def update(self, state: Array, feedback: Feedback) -> Array:
        fresh = keys.normal(keys.for_round(self.key, feedback.t), state.shape)
        rate = jnp.where(feedback.t % self.jump_every == 0, jnp.inf, self.rate)
        return jnp.exp(-rate) * state + jnp.sqrt(-jnp.expm1(-2 * rate)) * self._moving(fresh)

    def theta(self, state: Array, t: Array) -> Array:
        white = self.base.whitened()
        turned = self._along(state, jnp.linalg.norm(self._moving(white)))
        return self.base.coloured(jnp.where(self.base.constant, white, turned))


class Drifting(Environment):
    """An environment whose theta* turns at random, or jumps. Regret is against each round's best arm.

    theta* starts at the environment's own, and keeps its norm. The coefficient of a constant feature stays. With
    `GivenMeans` it keeps the mean and the variance of x·theta over the arms instead.

    Args:
        env: The environment.
        drift_rounds: The rounds in which theta*'s correlation with its past falls to about 1/e.
        jump_every: theta* takes a new, uniformly random direction after every this many rounds.
    """

    env: Environment
    drift_rounds: float | None
    jump_every: int | None

    def __init__(self, env: Environment, *, drift_rounds: float | None = None, jump_every: int | None = None) -> None:
        self.env = checked_environment(env)
        if drift_rounds is None and jump_every is None:
            raise InputError("give drift_rounds, jump_every or both")
        if drift_rounds is not None:
            drift_rounds = validation.real("drift_rounds", drift_rounds, minimum=0, strict=True)
        self.drift_rounds = drift_rounds
        self.jump_every = None if jump_every is None else validation.integer("jump_every", jump_every, minimum=1)

    def check(self, horizon: int) -> None:
        self.env.check(horizon)
        base = movable(self, self.env, self.env.instance(jax.random.key(0)))
        family = base.problem(horizon).family
        if family.half_line or family.largest_natural < float("inf"):
            check_natural(family, base.highest(), "as theta* turns, an arm could have")

    def instance(self, key: PRNGKeyArray) -> Instance:
        source = self.env.instance(key)
        return _Wandering(
            source=source,
            base=movable(self, self.env, source),
            key=jax.random.fold_in(key, 2),
            rate=0.0 if self.drift_rounds is None else 1 / self.drift_rounds,
            jump_every=_NEVER if self.jump_every is None else self.jump_every,
            wanders=self.drift_rounds is not None,
        )
