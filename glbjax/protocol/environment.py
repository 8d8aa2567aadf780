"""The environment protocol."""

import abc
import dataclasses
from typing import Any, ClassVar

import equinox as eqx
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from glbjax.errors import InputError
from glbjax.families.base import Family
from glbjax.protocol.arms import Arm, ArmSet
from glbjax.protocol.problem import Problem
from glbjax.protocol.records import Feedback, Observation


class Environment(eqx.Module):
    """A distribution over bandit problems, of which each seed draws one."""

    lets_theta_move: ClassVar[bool] = False
    """Whether it wraps an `env` whose theta* it follows. A wrapper that moves theta* then goes inside it."""

    @abc.abstractmethod
    def instance(self, key: PRNGKeyArray) -> "Instance":
        """The problem that one seed meets. It must depend on nothing but `key` and the fields."""

    def check(self, horizon: int) -> None:
        """Raises ValueError, on the host, if the environment cannot run for `horizon` rounds.

        If it `lets_theta_move`, then by default it asks its `env`.
        """
        if self.lets_theta_move:
            self.env.check(horizon)  # type: ignore[attr-defined]

    @property
    def unset_keywords(self) -> tuple[str, ...]:
        """The keywords that were left as None and then filled in from the others. A sweep fills them in afresh."""
        return ()


def checked_environment(env: Any) -> Environment:
    if not isinstance(env, Environment):
        raise InputError(f"env must be one environment, such as gb.envs.FixedArms(...), got {type(env).__name__}")
    return env


def modelled_instance(wrapper: Any, key: PRNGKeyArray) -> "Instance":
    """That of a wrapper's `env`, for a wrapper that draws the rewards afresh from the model."""
    instance = wrapper.env.instance(key)
    if not instance.follows_model:
        raise InputError(
            f"{type(wrapper).__name__} draws rewards from the model at theta*, and those of this "
            f"{type(wrapper.env).__name__} do not follow that model. Two wrappers may work in the other order"
        )
    return instance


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
        """The arms on offer in round t. Unless `problem.arms` is None, they must be those, with or without a mask."""

    def for_horizon(self, horizon: int) -> "Instance":
        """The instance for a run of this many rounds. The loop calls it first, for one that must know them."""
        return self

    def init(self, key: PRNGKeyArray) -> Any:
        """The state before round 1: any pytree of arrays."""
        return None

    def update(self, state: Any, feedback: Feedback) -> Any:
        """The state after a round, given what was played and won in it."""
        return state

    def pull(self, problem: Problem, state: Any, observation: Observation, arm: Arm, key: PRNGKeyArray) -> Any:
        """The outcome of one pull, which is usually its reward. By default it follows the problem's family."""
        theta, arms, arm = self.linearised(self.theta(state, observation.t), observation.arms, arm)
        return arms.draw(self.true_family(problem), theta, arm, key)

    def play(
        self, problem: Problem, state: Any, observation: Observation, arm: Arm, key: PRNGKeyArray
    ) -> tuple[Any, Any]:
        """The outcome of `pull`, and the state for `update`. Override it in place of `pull` to remember a draw."""
        return self.pull(problem, state, observation, arm, key), state

    def true_family(self, problem: Problem) -> Family:
        """The one that `pull` draws from; by default that which the policies assume."""
        return problem.family

    def linearised(self, theta: Array, arms: ArmSet, arm: Arm) -> tuple[Array, ArmSet, Arm]:
        """theta*, the arms and the chosen one, in features in which the true score is x·theta; by default their own."""
        return theta, arms, arm

    def worth(self, problem: Problem, state: Any, observation: Observation, arm: Arm, outcome: Any) -> Array:
        """What an outcome earns, as one number. An environment with an outcome of its own overrides it."""
        return observation.arms.worth(arm, outcome)

    def regret(self, problem: Problem, state: Any, observation: Observation, arm: Arm) -> Array:
        """The best mean on offer, minus the arm's. Exactly 0 marks a best arm."""
        theta, arms, arm = self.linearised(self.theta(state, observation.t), observation.arms, arm)
        return arms.regret(problem.family, theta, arm)

    def pull_repeatedly(self, problem: Problem, state: Any, arm: Arm, count: Array, key: PRNGKeyArray) -> Array | None:
        """The sum of `count` rewards in one draw, in float64; None, the default, if there is no such draw.

        Returning one lets a run jump. It promises that no arm's rewards or regret change from round to round.
        """
        return None

    @property
    def has_true_theta(self) -> bool:
        """Whether the true score is x·theta. If not, metrics see it as NaN, and coverage and theory are refused."""
        return True

    @property
    def follows_fixed_model(self) -> bool:
        """Whether the rewards follow the problem's family at a theta* that never changes, as the theorems assume."""
        return False

    @property
    def follows_model(self) -> bool:
        """Whether the rewards are distributed as by the default `pull`. A wrapper that draws them afresh needs that."""
        return self.follows_fixed_model or (type(self).pull is Instance.pull and not self.remembers_draws)

    @property
    def remembers_draws(self) -> bool:
        """Whether its outcomes come from a `play` of its own, which a wrapper must not pass over by calling `pull`."""
        return type(self).play is not Instance.play

    def movable(self) -> "Movable | None":
        """The instance whose theta* `Drifting` turns; None, the default, if it cannot be turned."""
        return None


class Movable(Instance):
    """An instance with no state, whose theta* `Drifting` can replace. It extends the protocol by two methods.

    Attributes:
        truth: theta*, of shape (dim,).
        constant: Which features are the same for every arm, of shape (dim,). Their coefficients do not turn.
    """

    truth: Array
    constant: ArrayLike

    @abc.abstractmethod
    def moved(self, theta: Array) -> "Movable":
        """The same instance under another theta*."""

    @abc.abstractmethod
    def highest(self) -> Array:
        """A bound on x·theta as the coefficients of the other features turn."""

    def whitened(self) -> Array:
        """theta* in the coordinates in which it turns."""
        return self.truth

    def coloured(self, white: Array) -> Array:
        """The theta at such coordinates."""
        return white

    def theta(self, state: Any, t: Array) -> Array:
        return self.truth

    def movable(self) -> "Movable":
        return self


class Wrapper(Instance):
    """An instance that hands every method on to `base`, for a subclass to change some of them.

    It does not hand on `pull_repeatedly`, `follows_fixed_model` or `movable`, which a change might make untrue.

    Args:
        base: The instance that is wrapped.
    """

    base: Instance

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Wrapper, method)

    def __check_init__(self) -> None:
        readers = {"theta": ("pull", "regret"), "linearised": ("pull", "regret"), "true_family": ("pull",)}
        for part, methods in readers.items():
            if self._overrides(part) and not all(map(self._overrides, methods)):
                raise InputError(
                    f"{type(self).__name__} changes {part}, but its rewards would still follow the base's. Override "
                    f"{' and '.join(methods)} too; `pull = Instance.pull` and `regret = Instance.regret` follow it"
                )

    def problem(self, horizon: int) -> Problem:
        problem = self.base.problem(horizon)
        if self._overrides("arms"):
            return dataclasses.replace(problem, arms=None, n_items=None)  # they may no longer stay the same
        return problem

    def theta(self, state: Any, t: Array) -> Array:
        return self.base.theta(state, t)

    def arms(self, state: Any, t: Array, key: PRNGKeyArray) -> ArmSet:
        return self.base.arms(state, t, key)

    def for_horizon(self, horizon: int) -> "Instance":
        base = self.base.for_horizon(horizon)
        return self if base is self.base else eqx.tree_at(lambda wrapper: wrapper.base, self, base)

    def init(self, key: PRNGKeyArray) -> Any:
        return self.base.init(key)

    def update(self, state: Any, feedback: Feedback) -> Any:
        return self.base.update(state, feedback)

    def pull(self, problem: Problem, state: Any, observation: Observation, arm: Arm, key: PRNGKeyArray) -> Any:
        return self.base.pull(problem, state, observation, arm, key)

    def play(
        self, problem: Problem, state: Any, observation: Observation, arm: Arm, key: PRNGKeyArray
    ) -> tuple[Any, Any]:
        if not self._overrides("pull"):
            return self.base.play(problem, state, observation, arm, key)
        if self.base.remembers_draws:
            raise InputError(f"{type(self).__name__} wraps an environment that has its own play, so it must call play")
        return super().play(problem, state, observation, arm, key)

    @property
    def remembers_draws(self) -> bool:
        return self._overrides("play") or self.base.remembers_draws

    def true_family(self, problem: Problem) -> Family:
        return self.base.true_family(problem)

    def linearised(self, theta: Array, arms: ArmSet, arm: Arm) -> tuple[Array, ArmSet, Arm]:
        return self.base.linearised(theta, arms, arm)

    def worth(self, problem: Problem, state: Any, observation: Observation, arm: Arm, outcome: Any) -> Array:
        return self.base.worth(problem, state, observation, arm, outcome)

    def regret(self, problem: Problem, state: Any, observation: Observation, arm: Arm) -> Array:
        return self.base.regret(problem, state, observation, arm)

    @property
    def has_true_theta(self) -> bool:
        return self.base.has_true_theta

    @property
    def follows_model(self) -> bool:
        if self._overrides("pull") or self._overrides("play"):
            return super().follows_model
        return self.base.follows_model
