"""Wrappers that change the feedback: rewards that come late or in batches, and preferences between two arms."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax.envs.stationary import trial_draws
from glbjax.families import Bernoulli
from glbjax.protocol import (
    Environment,
    Feedback,
    InputError,
    Instance,
    Observation,
    Pairs,
    Problem,
    Wrapper,
    fields,
    keys,
)
from glbjax.protocol.arms import Arm, ArmSet
from glbjax.protocol.environment import checked_environment, modelled_instance
from glbjax.protocol.pairs import Duel

_TWICE = "this environment is delayed already; give delay and batch to one Delayed"
_GROWING = ("doubling", "geometric", "minimax")
_LONGEST = 10**9
_MOST_BATCHES = 10_000
_TRIAL_DELAYS = 1024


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


class _Late(Wrapper):
    """It changes only the problem, so it is a `Wrapper` of the rest."""

    delay: int = eqx.field(static=True)
    sampler: Callable[[PRNGKeyArray], ArrayLike] | None = eqx.field(static=True)
    batch: int | str | tuple[int, ...] = eqx.field(static=True)
    n_batches: int | None = eqx.field(static=True)

    def problem(self, horizon: int) -> Problem:
        problem = self.base.problem(horizon)
        if problem.delayed:
            raise InputError(_TWICE)
        batch = growing_ends(self.batch, horizon, self.n_batches) if isinstance(self.batch, str) else self.batch
        return dataclasses.replace(problem, delay=self.delay, delay_sampler=self.sampler, batch=batch)

    @property
    def follows_fixed_model(self) -> bool:
        return self.base.follows_fixed_model


def _checked_delay(delay: Any) -> Any:
    """A whole number, or a function whose first draws are delays."""
    if not callable(delay):
        return validation.integer("delay", delay, minimum=0, maximum=_LONGEST)
    drawn = trial_draws("delay", delay, _TRIAL_DELAYS)
    if drawn.ndim != 1:
        raise InputError(f"delay must draw one number, and drew the shape {drawn.shape[1:]}")
    if not validation.is_traced(drawn) and not (np.asarray(drawn) >= 0).all():
        raise InputError(f"delay must draw a number of rounds from 0 up, and drew {np.asarray(drawn).min():g}")
    return delay


def _checked_batch(batch: Any) -> int | str | tuple[int, ...]:
    if isinstance(batch, str):
        return validation.choice("batch", batch, _GROWING)
    if not isinstance(batch, list | tuple) and np.ndim(batch) == 0:
        return validation.integer("batch", batch, minimum=1, maximum=_LONGEST)
    ends = validation.rounds("batch", batch, _LONGEST)
    if (np.diff(ends) <= 0).any():
        raise InputError("batch must list the last round of each batch, and not its length, so the numbers must rise")
    if len(ends) > _MOST_BATCHES:
        raise InputError(f"batch may list up to {_MOST_BATCHES:,} ends; for equal batches, give their length")
    return tuple(map(int, ends))


class Delayed(Environment):
    """Another environment, whose rewards reach the policy late or in batches.

    Args:
        env: The environment.
        delay: The further choices that are made before a reward is known. At 0, it is known before the next. A JAX
            function of a key draws each reward's own delay, which is rounded down. Rewards may then overtake each
            other.
        batch: The known rewards are handed over only at the end of a batch. It is the length of each, or a list of
            their last rounds, or a schedule: "doubling", "geometric" or "minimax".
        n_batches: The number of batches of the schedules "geometric" and "minimax".
        max_delay: With a function as `delay`, a longer delay is cut to this.
    """

    env: Environment = eqx.field(converter=checked_environment)
    delay: int | Callable[[PRNGKeyArray], ArrayLike] = eqx.field(
        default=0, converter=_checked_delay, static=True, kw_only=True
    )
    batch: int | str | tuple[int, ...] = eqx.field(default=1, converter=_checked_batch, static=True, kw_only=True)
    n_batches: int | None = fields.whole("n_batches", None, minimum=1, maximum=_MOST_BATCHES)
    max_delay: int | None = fields.whole("max_delay", None, minimum=0, maximum=_LONGEST)

    lets_theta_move: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if isinstance(self.env, Delayed) and not self.env._prompt:
            raise InputError(_TWICE)
        if (self.batch in ("geometric", "minimax")) == (self.n_batches is None):
            raise InputError('give n_batches if, and only if, batch is "geometric" or "minimax"')
        if callable(self.delay) == (self.max_delay is None):
            raise InputError("give max_delay if, and only if, delay is a function that draws each delay")

    @property
    def _prompt(self) -> bool:
        return 0 in (self.delay, self.max_delay) and self.batch == 1

    def instance(self, key: PRNGKeyArray) -> Instance:
        base = self.env.instance(key)
        if self._prompt:
            return base
        if not callable(self.delay):
            return _Late(base, self.delay, None, self.batch, self.n_batches)
        return _Late(base, self.max_delay or 0, self.delay, self.batch, self.n_batches)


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
        return Duel().posed(self.base.problem(horizon))

    def init(self, key: PRNGKeyArray) -> _State:
        return _State(self.base.init(key), jnp.zeros((), jnp.int32), jax.random.fold_in(key, keys.Stream.FLIPS))

    def theta(self, state: _State, t: Array) -> Array:
        return self.base.theta(state.inner, t)

    def arms(self, state: _State, t: Array, key: PRNGKeyArray) -> ArmSet:
        return Duel().over(self.base.arms(state.inner, t, key))

    def _label(self, state: _State, t: Array, z: Array) -> tuple[Array, Array]:
        """The true label of a duel whose first item leads by z, and whether it is flipped."""
        label_key, flip_key = keys.pair(keys.for_round(state.key, t))
        label = Bernoulli().sample(label_key, z)
        flips = (state.flipped < self.flips) & (keys.uniform(flip_key, ()) <= self.flip_chance)
        if self.flip == "favouring":
            flips &= (2 * label - 1) * z > 0
        return label, flips

    def pull(self, problem: Problem, state: _State, observation: Observation, arm: Arm, key: PRNGKeyArray) -> Array:
        theta, _, arm = self.linearised(self.theta(state, observation.t), observation.arms, arm)
        label, flips = self._label(state, observation.t, arm.features @ theta)
        return jnp.where(flips, 1 - label, label)

    worth = Instance.worth

    def update(self, state: _State, feedback: Feedback) -> _State:
        _, flips = self._label(state, feedback.t, feedback.arm.features @ self.theta(state, feedback.t))
        return _State(self.base.update(state.inner, feedback), state.flipped + flips, state.key)

    def regret(self, problem: Problem, state: _State, observation: Observation, arm: Arm) -> Array:
        theta, pairs, arm = self.linearised(self.theta(state, observation.t), observation.arms, arm)
        assert isinstance(pairs, Pairs)
        gaps = pairs.gaps(theta, arm)
        return gaps.min() if self.weak else gaps.mean()


class Dueling(Environment):
    """Each round plays a pair (i, j) of another environment's arms, and learns only which of the two won.

    The reward is 1, for a win of i, with probability sigmoid((x_i - x_j)·theta*). An arm may meet itself. Regret is in
    units of x·theta*, and ignores flipped labels.

    Args:
        env: An environment with Bernoulli rewards and finite arms, fixed or changing.
        regret: "average" takes the mean of the two arms' gaps to the best, and "weak" the smaller.
        flips: How many labels an adversary flips in all.
        flip: Which it flips, until it has none left: those "favouring" the better arm, or "any".
        flip_chance: The probability that it flips each such label.
    """

    env: Environment = eqx.field(converter=checked_environment)
    regret: str = fields.choice("regret", ("average", "weak"))
    flips: int = fields.count("flips", 0, minimum=0)
    flip: str = fields.choice("flip", ("favouring", "any"))
    flip_chance: float = fields.real("flip_chance", 1.0, minimum=0, maximum=1)

    lets_theta_move: ClassVar[bool] = True

    def check(self, horizon: int) -> None:
        self.env.check(horizon)
        # A flip is counted from the pair's features alone, which do not tell which item is the better there.
        if self.flips > 0 and self.flip == "favouring" and not self.env.instance(keys.root(0)).has_true_theta:
            raise InputError('around Nonlinear, Dueling can only flip labels with flip="any"')

    def instance(self, key: PRNGKeyArray) -> Instance:
        return _Duels(modelled_instance(self, key), self.flips, self.flip_chance, self.flip, self.regret == "weak")
