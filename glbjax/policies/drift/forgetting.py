"""Makes any policy follow a theta* that moves."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax.policies.drift.discounting import Clock, from_path_length
from glbjax.policies.randomized.glm_tsl import GLMTSL
from glbjax.protocol import (
    Decision,
    Feedback,
    InputError,
    Observation,
    Policy,
    Problem,
    fields,
    keys,
    scope,
    when,
)
from glbjax.protocol.history import History
from glbjax.protocol.policy import check_suited, check_traceable


def _is_history(node: Any) -> bool:
    return isinstance(node, History)


def with_histories(state: Any, change: Callable[[History], History]) -> Any:
    """The state with each of its histories changed."""
    return jax.tree.map(lambda node: change(node) if _is_history(node) else node, state, is_leaf=_is_history)


def _without_histories(state: Any) -> Any:
    return jax.tree.map(lambda node: None if _is_history(node) else node, state, is_leaf=_is_history)


def learned_elsewhere(policy: Policy, problem: Problem) -> list[str]:
    """The arrays of the state, outside its histories, that `update` changes and `faded` does not. Nothing is run."""
    key = jax.random.key(0)
    arms = problem.arms
    if arms is None:
        arms = problem.action.example(problem)

    def chosen() -> tuple[Any, Feedback]:
        t = jnp.ones((), jnp.int32)
        state, decision = policy.select(problem, policy.init(problem, key), Observation(t=t, arms=arms), key)
        reward = jnp.ones(problem.action.outcome_shape)
        return state, Feedback(arm=decision.arm, reward=reward, count=jnp.ones(()), t=t, memo=decision.memo)

    state, feedback = jax.eval_shape(chosen)
    updated = _changed(lambda own, given: policy.update(problem, own, given, key), state, feedback)
    faded = _changed(policy.faded, state, jax.ShapeDtypeStruct((), feedback.count.dtype))
    return [name for name in updated if name not in faded]


def _changed(step: Callable[[Any, Any], Any], state: Any, argument: Any) -> list[str]:
    """The arrays outside the histories that a step does not hand back as it got them."""
    names: list[str] = []

    def compare(before: Any, given: Any) -> None:
        old = jax.tree_util.tree_leaves_with_path(_without_histories(before))
        new = jax.tree.leaves(_without_histories(step(before, given)))
        names.extend(
            f"state{jax.tree_util.keystr(path)}"
            for (path, one), other in zip(old, new, strict=True)
            if one is not other
        )

    jax.eval_shape(compare, state, argument)
    return names


class State(NamedTuple):
    inner: Any
    """That of the wrapped policy."""
    clock: Clock
    rewards: Array
    """How many have been taken in."""


class Forgetting(Policy):
    """Another policy, made to forget old rewards in one of three ways. That policy loses its guarantees.

    Restarts suit every policy. A discount or a window needs one that keeps its rewards in histories, and has a positive
    ridge. With none of the three, it has the default discount of `SCBWeightUCB`, which follows the path length.

    Args:
        policy: The policy; by default `GLMTSL()`.
        discount: In round t, round s has the weight discount^(t - 1 - s). It remembers about 1/(1 - discount) rounds.
        window: Only this many of the latest rewards are kept, up to a million.
        restart: The policy starts afresh after every this many rounds, and is told that they are the horizon.
    """

    policy: Policy = eqx.field(default=None, converter=lambda policy: GLMTSL() if policy is None else policy)
    discount: float | None = fields.share("discount", None)
    window: int | None = fields.whole("window", None, minimum=1, maximum=10**6)
    restart: int | None = fields.whole("restart", None, minimum=1)
    paper_scope = scope.Scope(cost="that of its policy")

    def __check_init__(self) -> None:
        if not isinstance(self.policy, Policy):
            raise InputError(f"Forgetting wraps one policy, such as gb.policies.GLMTSL(), got {self.policy!r}")
        check_traceable(self.policy, "Forgetting")
        if sum(way is not None for way in (self.discount, self.window, self.restart)) > 1:
            raise InputError("give only one of discount, window and restart")

    @property
    def plays(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.policy.plays

    @property
    def reads_features(self) -> bool:  # type: ignore[override]
        return self.policy.reads_features

    @property
    def uneven_work(self) -> bool:  # type: ignore[override]
        return self.policy.uneven_work

    @property
    def keeps_set(self) -> bool:
        return self.policy.keeps_set

    def check(self, problem: Problem) -> None:
        inner = self._inner(problem)
        check_suited(self.policy, inner)
        if self.restart is not None:
            return
        if problem.action.outcome_shape is None:
            raise InputError(f"Forgetting cannot weigh the outcomes of {problem.action.name}, so it can only restart")
        name = type(self.policy).__name__
        if learned := learned_elsewhere(self.policy, inner):
            raise InputError(
                f"{name} keeps what it learns outside a history, in {learned[0]}, where a {inner.forgetting} cannot "
                "reach it. Use restart, or give a policy of your own the method faded"
            )
        ridge = getattr(self.policy, "ridge", None)
        if ridge is not None and not validation.is_traced(ridge) and ridge == 0:
            raise InputError(
                f"{name} needs a positive ridge under a {inner.forgetting}, since its counts can fall to 0"
            )

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        inner = self.policy.init(self._inner(problem), key)
        if self.window is not None:
            # An agent on fixed arms may play past its capacity, so only a buffer's window is cut to it.
            window = self.window
            inner = with_histories(inner, lambda history: history.windowed(min(window, history.capacity or window)))
        return State(inner, Clock.start(), jnp.zeros((), jnp.int32))

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        clock, factor = state.clock.at_choice(observation.t, self._discount(problem))
        inner = self._discounted(state.inner, factor)
        if self.restart is not None:
            t = (observation.t - 1) % self.restart + 1
            inner = when((t == 1) & (observation.t > 1), lambda: self._afresh(problem, inner, key), inner)
            observation = dataclasses.replace(observation, t=t)
        inner, decision = self.policy.select(self._inner(problem), inner, observation, key)
        return State(inner, clock, state.rewards), decision

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        clock, factor, weight = state.clock.at_reward(feedback, self._discount(problem))
        inner = self._discounted(state.inner, factor)
        feedback = dataclasses.replace(feedback, count=weight * feedback.count, reward=weight * feedback.reward)
        if self.restart is not None:
            inner = self._updated_within_period(problem, state, feedback, key)
        else:
            inner = self.policy.update(self._inner(problem), inner, feedback, key)
        if self.window is not None:
            inner = self.policy.faded(inner, jnp.where(state.rewards < self.window, 1, self.window / (self.window + 1)))
        return State(inner, clock, state.rewards + 1)

    def confidence_set(self, problem: Problem, state: State) -> Any:
        return self.policy.confidence_set(self._inner(problem), state.inner)

    def diagnostics(self, state: State) -> dict[str, Array]:
        return self.policy.diagnostics(state.inner)

    @property
    def _discounts(self) -> bool:
        return self.window is None and self.restart is None

    def _inner(self, problem: Problem) -> Problem:
        """What the wrapped policy is told."""
        if self.restart is None:
            return dataclasses.replace(problem, forgetting="discount" if self._discounts else "window")
        horizon = min(self.restart, problem.horizon)
        capacity = horizon + problem.capacity - problem.horizon
        return dataclasses.replace(problem, horizon=horizon, capacity=capacity, least_room=0)

    def _discount(self, problem: Problem) -> Array:
        return from_path_length(problem, self.discount) if self._discounts else jnp.ones(())

    def _discounted(self, inner: Any, factor: Array) -> Any:
        if not self._discounts:
            return inner
        return self.policy.faded(with_histories(inner, lambda history: history.discounted(factor)), factor)

    def _afresh(self, problem: Problem, like: Any, key: PRNGKeyArray) -> Any:
        fresh = self.policy.init(self._inner(problem), jax.random.fold_in(key, keys.Stream.RESTARTS))
        return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), fresh, like)

    def _updated_within_period(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> Any:
        """A reward that was earned before the last restart is dropped.

        A log that comes before the first round has its own periods, of which the last is kept.
        """
        assert self.restart is not None
        if feedback.from_log:
            begins_period = (state.clock.chosen == 0) & (state.rewards > 0) & (state.rewards % self.restart == 0)
            inner = state.inner
            state = state._replace(inner=when(begins_period, lambda: self._afresh(problem, inner, key), inner))
        before_period = jnp.maximum(state.clock.chosen - 1, 0) // self.restart * self.restart
        feedback = dataclasses.replace(feedback, t=(feedback.t - before_period).astype(feedback.t.dtype))
        return optax.tree.where(
            feedback.t > 0, self.policy.update(self._inner(problem), state.inner, feedback, key), state.inner
        )
