"""Wrappers that change the feedback: rewards that come late or in batches, and preferences between two arms."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax.families import Bernoulli
from glbjax.protocol import (
    Environment,
    Feedback,
    InputError,
    Instance,
    Movable,
    Observation,
    Pairs,
    Problem,
    Wrapper,
    fields,
    keys,
    samplers,
)
from glbjax.protocol.arms import Arm, ArmSet
from glbjax.protocol.environment import checked_environment
from glbjax.protocol.pairs import Duel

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

    env: Environment = eqx.field(converter=checked_environment)
    delay: int = fields.whole("delay", 0, minimum=0, maximum=10**9)
    batch: int = fields.whole("batch", 1, minimum=1, maximum=10**9)

    def __check_init__(self) -> None:
        if isinstance(self.env, Delayed) and not self.env._prompt:
            raise InputError(_TWICE)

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


_OWN_STREAM = 2**30 + 1
"""A number that the wrapped environment is unlikely to fold into the same key."""


class _State(NamedTuple):
    inner: Any
    flipped: Array
    key: PRNGKeyArray


class _Duels(Wrapper):
    """A `Wrapper` whose arms are the pairs of its base's. It has keys of its own, so `update` can tell a flip."""

    flips: ArrayLike
    flip_chance: ArrayLike
    flip: str = eqx.field(static=True)
    weak: bool = eqx.field(static=True)

    def problem(self, horizon: int) -> Problem:
        if not self.base.follows_model:
            raise InputError("a duel is judged by x·theta*, and this environment's rewards do not follow that model")
        return Duel().posed(self.base.problem(horizon))

    def init(self, key: PRNGKeyArray) -> _State:
        return _State(self.base.init(key), jnp.zeros((), jnp.int32), jax.random.fold_in(key, _OWN_STREAM))

    def theta(self, state: _State, t: Array) -> Array:
        return self.base.theta(state.inner, t)

    def arms(self, state: _State, t: Array, key: PRNGKeyArray) -> ArmSet:
        return Duel().over(self.base.arms(state.inner, t, key))

    def _label(self, state: _State, t: Array, arm: Arm) -> tuple[Array, Array]:
        """The true label of a duel, and whether it is flipped."""
        label_key, flip_key = keys.pair(keys.for_round(state.key, t))
        z = arm.features @ self.theta(state, t)
        label = Bernoulli().sample(label_key, z)
        flips = (state.flipped < self.flips) & (samplers.uniform(flip_key, ()) <= self.flip_chance)
        if self.flip == "favouring":
            flips &= (2 * label - 1) * z > 0
        return label, flips

    def pull(self, problem: Problem, state: _State, observation: Observation, arm: Arm, key: PRNGKeyArray) -> Array:
        label, flips = self._label(state, observation.t, arm)
        return jnp.where(flips, 1 - label, label)

    worth = Instance.worth

    def update(self, state: _State, feedback: Feedback) -> _State:
        _, flips = self._label(state, feedback.t, feedback.arm)
        return _State(self.base.update(state.inner, feedback), state.flipped + flips, state.key)

    def regret(self, problem: Problem, state: _State, observation: Observation, arm: Arm) -> Array:
        assert isinstance(observation.arms, Pairs)
        gaps = observation.arms.gaps(self.theta(state, observation.t), arm)
        return gaps.min() if self.weak else gaps.mean()


class Dueling(Environment):
    """Each round plays a pair (i, j) of another environment's arms, and learns only which of the two won.

    The reward is 1, for a win of i, with the chance sigmoid((x_i - x_j)·theta*). An arm may meet itself. Regret is in
    units of x·theta*, and ignores flipped labels.

    Args:
        env: An environment with Bernoulli rewards and finite arms, fixed or changing.
        regret: "average" takes the mean of the two arms' gaps to the best, and "weak" the smaller.
        flips: How many labels an adversary flips in all.
        flip: Which it flips, until it has none left: those "favouring" the better arm, or "any".
        flip_chance: The chance that it flips each such label.
    """

    env: Environment = eqx.field(converter=checked_environment)
    regret: str = fields.choice("regret", ("average", "weak"))
    flips: int = fields.count("flips", 0, minimum=0)
    flip: str = fields.choice("flip", ("favouring", "any"))
    flip_chance: float = fields.real("flip_chance", 1.0, minimum=0, maximum=1)

    def check(self, horizon: int) -> None:
        self.env.check(horizon)

    def instance(self, key: PRNGKeyArray) -> Instance:
        return _Duels(self.env.instance(key), self.flips, self.flip_chance, self.flip, self.regret == "weak")
