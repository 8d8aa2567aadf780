"""Wrappers that break the model: lowered rewards, noise with heavy tails, and a score that is not linear."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax.families import Gaussian
from glbjax.protocol import (
    Arm,
    ArmSet,
    Environment,
    Family,
    Feedback,
    FiniteArms,
    InputError,
    Instance,
    Observation,
    Problem,
    Wrapper,
    fields,
    keys,
    samplers,
)
from glbjax.protocol.environment import checked_environment, modelled_instance


class _Account(NamedTuple):
    inner: Any
    spent: Array


class _Attacked(Wrapper):
    """A `Wrapper` whose state also has what the adversary has spent."""

    budget: ArrayLike

    def problem(self, horizon: int) -> Problem:
        problem = self.base.problem(horizon)
        if problem.action.name not in ("arms", "lists", "slates"):
            advice = "; Dueling has flips for that" if problem.dueling else ""
            raise InputError(f"Corrupted is for arms, lists and slates, and not for {problem.action.name}{advice}")
        if problem.corruption is not None:
            raise InputError("this environment is corrupted already; give the whole budget to one Corrupted")
        return dataclasses.replace(problem, corruption=self.budget)

    def init(self, key: PRNGKeyArray) -> _Account:
        return _Account(self.base.init(key), jnp.zeros(()))

    def theta(self, state: _Account, t: Array) -> Array:
        return self.base.theta(state.inner, t)

    def arms(self, state: _Account, t: Array, key: PRNGKeyArray) -> ArmSet:
        return self.base.arms(state.inner, t, key)

    def update(self, state: _Account, feedback: Feedback) -> _Account:
        return state._replace(inner=self.base.update(state.inner, feedback))

    def worth(self, problem: Problem, state: _Account, observation: Observation, arm: Arm, outcome: Any) -> Array:
        return self.base.worth(problem, state.inner, observation, arm, outcome)

    def regret(self, problem: Problem, state: _Account, observation: Observation, arm: Arm) -> Array:
        return self.base.regret(problem, state.inner, observation, arm)

    def pull(self, problem: Problem, state: _Account, observation: Observation, arm: Arm, key: PRNGKeyArray) -> Any:
        raise InputError("a pull spends the budget of Corrupted, so a wrapper around it must call play, and not pull")

    def _worst(self, problem: Problem, state: _Account, observation: Observation, arm: Arm) -> Arm:
        arms = observation.arms
        if arms.items is None:
            raise InputError("Corrupted needs a finite set of arms: in any other, the very best is hardly ever pulled")
        if arms.finite:
            regrets = jax.vmap(lambda row: self.regret(problem, state, observation, arms.take(row)))
            return arms.take(jnp.where(arms.available, regrets(jnp.arange(len(arms.rows))), -jnp.inf).argmax())
        theta, linear_arms, _ = self.linearised(self.theta(state, observation.t), arms, arm)
        return arms.take(linear_arms.best(-theta, keys.root(0)).index)

    def play(
        self, problem: Problem, state: _Account, observation: Observation, arm: Arm, key: PRNGKeyArray
    ) -> tuple[Any, _Account]:
        clean, inner = self.base.play(problem, state.inner, observation, arm, key)
        worst = self._worst(problem, state, observation, arm)
        poor, _ = self.base.play(
            problem, state.inner, observation, worst, jax.random.fold_in(key, keys.Stream.CORRUPTION)
        )
        lowered = jnp.minimum(clean, poor)
        drop = jnp.sum(clean - lowered)
        is_best = self.regret(problem, state, observation, arm) == 0
        strikes = is_best & (drop > 0) & (state.spent + drop <= self.budget)
        return jnp.where(strikes, lowered, clean), _Account(inner, jnp.where(strikes, state.spent + drop, state.spent))


class Corrupted(Environment):
    """An adversary makes the best arm look like the worst, for as long as its budget lasts.

    When a best arm is pulled, its reward becomes the lesser of itself and a draw for the worst arm. The drop is paid
    from the budget, and a change that would pass the budget is not made. Regret is that of the clean means. Policies
    are told the budget, as `problem.corruption`, and a metric can read `step.env_state.spent`.

    Args:
        env: An environment of finite arms, lists or slates. In the best list, each place's reward is lowered to that of
            a draw for the worst list.
        budget: The most that the rewards are lowered by in all.
    """

    env: Environment = eqx.field(converter=checked_environment)
    budget: float = fields.required("budget", minimum=0)

    lets_theta_move: ClassVar[bool] = True

    def instance(self, key: PRNGKeyArray) -> Instance:
        return _Attacked(self.env.instance(key), self.budget)


class _Student(Family):
    """A Gaussian family's means, with its noise divided by the root of a chi-squared variable over its degrees."""

    gaussian: Family
    df: ArrayLike

    def log_partition(self, z: Array) -> Array:
        return self.gaussian.log_partition(z)

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        half = jnp.full_like(z, self.df / 2)
        chi_squared = 2 * samplers.gamma(jax.random.fold_in(key, keys.Stream.HEAVY_TAILS), half)
        return z + self.gaussian.sample(key, jnp.zeros_like(z)) / jnp.sqrt(chi_squared / self.df)


class _Tails(Wrapper):
    """A `Wrapper` whose rewards have another distribution than the policies assume."""

    df: ArrayLike

    def true_family(self, problem: Problem) -> Family:
        assumed = self.base.true_family(problem)
        if not isinstance(assumed, Gaussian):
            given = "heavy-tailed" if isinstance(assumed, _Student) else type(assumed).__name__
            raise InputError(f"HeavyTailed needs Gaussian rewards, not {given} ones")
        return _Student(assumed, self.df)

    pull = Instance.pull


class HeavyTailed(Environment):
    """A Gaussian environment whose noise is sigma times a draw from Student's t. Policies assume normal noise.

    Args:
        env: An environment with Gaussian rewards.
        df: The degrees of freedom. They must be above 1 for the mean to exist, and up to 2 the variance is infinite.
    """

    env: Environment = eqx.field(converter=checked_environment)
    df: float = fields.required("df", minimum=1, strict=True)

    lets_theta_move: ClassVar[bool] = True

    def instance(self, key: PRNGKeyArray) -> Instance:
        return _Tails(modelled_instance(self, key), self.df)


Score = Callable[[Array, Array], ArrayLike]


def _squared(x: Array, theta: Array) -> Array:
    return (x @ theta) ** 2


def _cubed(x: Array, theta: Array) -> Array:
    return (x @ theta) ** 3


_SCORES = {"squared": _squared, "cubed": _cubed}


class _Curved(Wrapper):
    """A `Wrapper` under which each item has its true score as its one feature, and theta is 1."""

    score: Score = eqx.field(static=True)

    def problem(self, horizon: int) -> Problem:
        problem = self.base.problem(horizon)
        if problem.action.name not in ("arms", "lists", "assortments"):
            raise InputError(f"Nonlinear scores single arms or items, and not {problem.action.name}")
        if not self.base.has_true_theta:
            raise InputError("Nonlinear needs an environment that has a theta*, and is not Nonlinear already")
        return problem

    def linearised(self, theta: Array, arms: ArmSet, arm: Arm) -> tuple[Array, ArmSet, Arm]:
        if arms.items is None:
            raise InputError("Nonlinear needs a finite set of arms, since it must find the best")
        scores = jax.vmap(lambda x: jnp.asarray(self.score(x, theta), float))(arms.items.rows)
        if scores.ndim != 1:
            raise InputError(f"score must return one number for an arm, and returned the shape {scores.shape[1:]}")
        scored = arms.with_items(FiniteArms(scores[:, None], arms.items.available if arms.restricted else None))
        own = scored.take(arm.index)
        return (
            jnp.ones(1),
            scored,
            dataclasses.replace(own, features=jnp.where(arms.offers(arm), own.features, jnp.nan)),
        )

    pull = Instance.pull
    regret = Instance.regret

    @property
    def has_true_theta(self) -> bool:
        return False


def _checked_score(score: Any) -> str | Score:
    return score if callable(score) else validation.choice("score", score, _SCORES)


class Nonlinear(Environment):
    """An environment in which score(x, theta*) takes the place of x·theta*. The policies still assume the linear one.

    No theta is then true, so coverage and `gb.theory` are refused. `Dueling`, `Lists` and `Assortments` can wrap it.

    Args:
        env: An environment with finite arms, fixed or changing.
        score: A JAX function of an arm's features and theta*, both of shape (dim,), that gives one number. "squared"
            and "cubed" stand for those powers of x·theta*.
    """

    env: Environment = eqx.field(converter=checked_environment)
    score: str | Score = eqx.field(converter=_checked_score, static=True, kw_only=True)

    lets_theta_move: ClassVar[bool] = True

    def instance(self, key: PRNGKeyArray) -> Instance:
        return _Curved(modelled_instance(self, key), _SCORES[self.score] if isinstance(self.score, str) else self.score)
