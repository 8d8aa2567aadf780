"""Metrics that watch a policy for broken promises. Each records whether it has seen one so far."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from glbjax.core.metric import Metric, Step
from glbjax.core.policy import Policy
from glbjax.core.problem import Problem
from glbjax.core.records import Decision, Feedback, Observation
from glbjax.rounds.states import firm


def _feedback(step: Step, decision: Decision, reward: float, count: float = 1.0) -> Feedback:
    return Feedback(
        arm=decision.arm, reward=jnp.full((), reward), count=jnp.full((), count), t=step.t, memo=decision.memo
    )


def _numbers(state: Any) -> list[Array]:
    return [leaf.astype(float) for leaf in jax.tree.leaves(firm(state)) if jnp.issubdtype(leaf.dtype, jnp.number)]


def _any(flags: list[Array]) -> Array:
    return functools.reduce(jnp.logical_or, flags, jnp.zeros((), bool))


def _updated(policy: Policy, step: Step, cases: list[tuple[Any, Feedback]]) -> Any:
    """The state that `update` gives in each case, stacked. It is traced once."""
    states, feedbacks = jax.tree.map(lambda *leaves: jnp.stack(leaves), *firm(cases))
    return jax.vmap(lambda state, feedback: policy.update(step.problem, state, feedback, step.key))(states, feedbacks)


class CreditsLatestChoice(Metric):
    """Whether a reward was credited to the policy's latest choice, instead of to the one that earned it.

    After each choice it has the policy choose once more. The fault shows in an array of the state on which a reward
    then has the same effect whichever of the two choices it is for, and another effect than it had before.
    """

    policy: Policy

    def init(self, problem: Problem) -> Array:
        return jnp.zeros((), bool)

    def update(self, total: Array, step: Step) -> Array:
        observation = Observation(t=step.t + 1, arms=step.arms)
        later_state, later = self.policy.select(step.problem, step.state, observation, step.key)
        situations = [(step.state, step.decision), (later_state, step.decision), (later_state, later)]
        cases = [(state, _feedback(step, decision, reward)) for state, decision in situations for reward in (0.0, 1.0)]
        faults = []
        for after in _numbers(_updated(self.policy, step, cases)):
            prompt, late, of_later = after[1::2] - after[::2]  # the effect of the reward in each situation
            size = jnp.abs(prompt).max(initial=0)
            felt = (size > 0) & (late != 0).any()
            changed = jnp.abs(late - prompt).max(initial=0) > 0.01 * size
            faults.append(felt & changed & (late == of_later).all())
        other_arm = (later.arm.features != step.arm.features).any()
        return total | (other_arm & _any(faults))


class _Claim(NamedTuple):
    until: Array
    """The last round in which the policy has said that it will play the same arm."""
    features: Array
    broken: Array


class BreaksRepeats(Metric):
    """Whether the policy, played round by round, left an arm sooner than `repeats` had said."""

    policy: Policy

    def init(self, problem: Problem) -> _Claim:
        return _Claim(jnp.zeros(()), jnp.zeros(problem.dim), jnp.zeros((), bool))

    def update(self, total: _Claim, step: Step) -> _Claim:
        left_early = (step.t <= total.until) & (step.arm.features != total.features).any()
        rounds = jnp.asarray(self.policy.repeats(step.problem, step.state, step.decision), float)
        until = jnp.fmax(total.until, step.t + jnp.floor(rounds) - 1)
        return _Claim(until, step.arm.features, total.broken | left_early)

    def read(self, total: _Claim) -> Array:
        return total.broken


class IgnoresCount(Metric):
    """Whether `update` took two pulls in one feedback for one, although a second feedback does change the state."""

    policy: Policy

    def init(self, problem: Problem) -> Array:
        return jnp.zeros((), bool)

    def update(self, total: Array, step: Step) -> Array:
        single = _feedback(step, step.decision, 0.0)
        once = self.policy.update(step.problem, step.state, single, step.key)
        cases = [(step.state, single), (step.state, _feedback(step, step.decision, 0.0, count=2.0)), (once, single)]
        arrays = _numbers(_updated(self.policy, step, cases))
        count_matters = _any([(jnp.nan_to_num(one) != jnp.nan_to_num(double)).any() for one, double, _ in arrays])
        second_matters = _any([(jnp.abs(twice - one) > 0).any() for one, _, twice in arrays])
        repeated = jnp.asarray(self.policy.repeats(step.problem, step.state, step.decision)) >= 2
        return total | (repeated & second_matters & ~count_matters)
