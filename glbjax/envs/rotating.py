"""A theta* that turns steadily."""

import dataclasses
import math
import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax.envs.checks import check_natural
from glbjax.envs.moving import Moving, movable
from glbjax.protocol import Environment, InputError, Instance, Problem
from glbjax.protocol.environment import checked_environment


class _Turning(Moving):
    """It learns the horizon before the run."""

    turns: ArrayLike
    horizon: float = eqx.field(static=True, default=math.inf)

    def for_horizon(self, horizon: int) -> Instance:
        return dataclasses.replace(self, horizon=float(horizon))

    def _plane(self) -> Array:
        """The basis vectors of the first two features that are not constant, of shape (2, dim)."""
        dim = len(self.base.truth)
        varies = ~jnp.broadcast_to(jnp.asarray(self.base.constant), dim)
        return (varies & (jnp.cumsum(varies) == jnp.array([[1], [2]]))).astype(float)

    def problem(self, horizon: int) -> Problem:
        chord = 2 * jnp.linalg.norm(self._plane() @ self.base.truth) * jnp.abs(jnp.sin(math.pi * self.turns / horizon))
        return dataclasses.replace(self.source.problem(horizon), path_length=(horizon - 1.0) * chord)

    def theta(self, state: None, t: Array) -> Array:
        angle = 2 * math.pi * self.turns * ((t - 1) / self.horizon)
        plane = self._plane()
        first, second = plane @ self.base.truth
        turned = jnp.cos(angle) * jnp.stack([first, second]) + jnp.sin(angle) * jnp.stack([-second, first])
        return self.base.truth * (1 - plane.sum(axis=0)) + turned @ plane


class Rotating(Environment):
    """An environment whose theta* turns at a steady rate. Regret is against each round's best arm.

    It turns in the plane of the first two features, not counting a constant one. In round t of T, the angle is
    2π·turns·(t - 1)/T. Policies are told the path length.

    Args:
        env: The environment, whose theta* is that of round 1.
        turns: The whole turns in the run. It may be a fraction.
    """

    env: Environment
    turns: float

    def __init__(self, env: Environment, *, turns: float = 1.0) -> None:
        self.env = checked_environment(env)
        self.turns = validation.real("turns", turns)

    def check(self, horizon: int) -> None:
        self.env.check(horizon)
        turning = self.instance(jax.random.key(0))
        if turning._plane().sum() < 2:
            raise InputError("Rotating needs two features that are not the same for every arm")
        if not (turning._plane() @ turning.base.truth).any():
            warnings.warn("theta* is 0 in the two features that Rotating turns, so it will not move", stacklevel=1)
        family = turning.problem(horizon).family
        if family.half_line or family.largest_natural < math.inf:
            check_natural(family, turning.base.highest(), "as theta* turns, an arm could have")

    def instance(self, key: PRNGKeyArray) -> _Turning:
        source = self.env.instance(key)
        return _Turning(source, movable(self, self.env, source), self.turns)
