"""Problems whose theta* moves: at random, in a steady turn, or by jumps."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax.envs.stationary import check_natural
from glbjax.errors import warn
from glbjax.protocol import (
    Arm,
    Environment,
    Family,
    Feedback,
    InputError,
    Instance,
    Movable,
    Observation,
    Problem,
    fields,
    keys,
)
from glbjax.protocol.arms import ArmSet
from glbjax.protocol.environment import checked_environment


def movable(mover: "Drifting | Rotating | Piecewise", source: Instance) -> Movable:
    """The part of the wrapped environment's instance whose theta* can be replaced."""
    base = source.movable()
    if base is None or base.remembers_draws:
        raise InputError(f"{type(mover).__name__} cannot move the theta* of a {type(mover.env).__name__}")
    return base


def _inside_out(mover: Any) -> Environment:
    """The wrapper that a mover is around, put around the mover instead."""
    moved = eqx.tree_at(lambda own: own.env, mover, mover.env.env)
    return eqx.tree_at(lambda own: own.env, mover.env, moved)


def _check_highest(base: Movable, when: str) -> None:
    family = base.problem(1).family
    if family.half_line or family.largest_natural < math.inf:
        check_natural(family, base.highest(), f"{when}, an arm could have")


class Moving(Instance):
    """Rewards and regret under the theta* of each round. It is the base of `_Wandering`, `_Turning` and `_Jumping`."""

    source: Instance
    """The instance as it was drawn, which may wrap `base` and have a problem of its own."""
    base: Movable

    def arms(self, state: Any, t: Array, key: PRNGKeyArray) -> ArmSet:
        return self.base.arms(None, t, key)

    def pull(self, problem: Problem, state: Any, observation: Observation, arm: Arm, key: PRNGKeyArray) -> Array:
        return self.base.moved(self.theta(state, observation.t)).pull(problem, None, observation, arm, key)

    def regret(self, problem: Problem, state: Any, observation: Observation, arm: Arm) -> Array:
        return self.base.moved(self.theta(state, observation.t)).regret(problem, None, observation, arm)

    def true_family(self, problem: Problem) -> Family:
        return self.base.true_family(problem)

    def linearised(self, theta: Array, arms: ArmSet, arm: Arm) -> tuple[Array, ArmSet, Arm]:
        return self.base.linearised(theta, arms, arm)

    @property
    def has_true_theta(self) -> bool:
        return self.base.has_true_theta

    @property
    def follows_model(self) -> bool:
        return self.base.follows_model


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

    env: Environment = eqx.field(converter=checked_environment)
    drift_rounds: float | None = fields.positive("drift_rounds", None)
    jump_every: int | None = fields.count("jump_every", None, minimum=1)

    def __check_init__(self) -> None:
        if self.drift_rounds is None and self.jump_every is None:
            raise InputError("give drift_rounds, jump_every or both")

    def check(self, horizon: int) -> None:
        if self.env.lets_theta_move:
            return _inside_out(self).check(horizon)
        self.env.check(horizon)
        _check_highest(movable(self, self.env.instance(jax.random.key(0))), "as theta* turns")

    def instance(self, key: PRNGKeyArray) -> Any:
        if self.env.lets_theta_move:
            return _inside_out(self).instance(key)
        source = self.env.instance(key)
        return _Wandering(
            source=source,
            base=movable(self, source),
            key=jax.random.fold_in(key, 2),
            rate=0.0 if self.drift_rounds is None else 1 / self.drift_rounds,
            jump_every=_NEVER if self.jump_every is None else self.jump_every,
            wanders=self.drift_rounds is not None,
        )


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

    env: Environment = eqx.field(converter=checked_environment)
    turns: float = fields.real("turns", 1.0)

    def check(self, horizon: int) -> None:
        if self.env.lets_theta_move:
            return _inside_out(self).check(horizon)
        self.env.check(horizon)
        turning = self.instance(jax.random.key(0))
        if turning._plane().sum() < 2:
            raise InputError("Rotating needs two features that are not the same for every arm")
        if not (turning._plane() @ turning.base.truth).any():
            warn("theta* is 0 in the two features that Rotating turns, so it will not move")
        _check_highest(turning.base, "as theta* turns")

    def instance(self, key: PRNGKeyArray) -> Any:
        if self.env.lets_theta_move:
            return _inside_out(self).instance(key)
        source = self.env.instance(key)
        return _Turning(source, movable(self, source), self.turns)


class _Jumping(Moving):
    """Each of `thetas` holds from its entry of `rounds` on."""

    rounds: Array
    thetas: Array

    def _path(self) -> Array:
        """theta* in each period, from the first."""
        if self.thetas.shape[1] != len(self.base.truth):
            raise InputError(
                f"each theta in changes has {self.thetas.shape[1]} entries, but the problem has "
                f"{len(self.base.truth)} features, counting any intercept"
            )
        return jnp.concatenate([self.base.truth[None], self.thetas])

    def problem(self, horizon: int) -> Problem:
        problem = self.source.problem(horizon)
        reached = self.rounds <= float(horizon)
        jumps = jnp.linalg.norm(jnp.diff(self._path(), axis=0), axis=1)
        longest = jnp.linalg.norm(self.thetas, axis=1).max(where=reached, initial=0)
        return dataclasses.replace(
            problem,
            norm_bound=jnp.maximum(problem.norm_bound, longest),
            path_length=jumps.sum(where=reached),
            n_changes=reached.sum(),
        )

    def theta(self, state: None, t: Array) -> Array:
        return self._path()[(self.rounds <= t).sum()]


def _checked_changes(changes: Any) -> dict[int, np.ndarray]:
    if not isinstance(changes, Mapping) or not changes:
        raise InputError(f"changes must be a mapping from rounds to thetas, such as {{500: [0, 1]}}, got {changes!r}")
    checked = {}
    for key, theta in changes.items():
        # The keys of a study file's table are text.
        first = int(key) if isinstance(key, str) and key.isdecimal() else key
        first = validation.integer("a round in changes", first, minimum=2)
        if first in checked:
            raise InputError(f"changes gives round {first} twice")
        checked[first] = validation.array(f"the theta for round {first}", theta, ("feature",))
    if len({len(theta) for theta in checked.values()}) > 1:
        raise InputError("the thetas in changes must all have the same number of entries")
    return dict(sorted(checked.items()))


class Piecewise(Environment):
    """An environment whose theta* jumps at given rounds. Regret is against each round's best arm.

    Policies are told the path length and the number of jumps. The norm bound is raised if a new theta* is longer.

    Args:
        env: The environment, whose theta* holds until the first change.
        changes: For each change, the first round in which it holds and the new theta*, of shape (dim,).
    """

    env: Environment
    changes: dict[int, np.ndarray]

    def __init__(self, env: Environment, changes: Mapping[int, Any]) -> None:
        self.env = checked_environment(env)
        self.changes = _checked_changes(changes)

    def check(self, horizon: int) -> None:
        if self.env.lets_theta_move:
            return _inside_out(self).check(horizon)
        self.env.check(horizon)
        jumping = self.instance(jax.random.key(0))
        jumping.problem(horizon)  # it refuses thetas of another length
        for first, theta in self.changes.items():
            _check_highest(jumping.base.moved(jnp.asarray(theta)), f"from round {first}")

    def instance(self, key: PRNGKeyArray) -> Any:
        if self.env.lets_theta_move:
            return _inside_out(self).instance(key)
        source = self.env.instance(key)
        thetas = jnp.stack([jnp.asarray(theta, float) for theta in self.changes.values()])
        return _Jumping(source, movable(self, source), jnp.array(list(self.changes)), thetas)
