"""Metrics that watch a policy for broken promises."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from glbjax.protocol import Decision, Feedback, Gram, History, Metric, Observation, Policy, Problem, Step
from glbjax.rounds.steps import strong_types, with_functions, without_functions
from glbjax.solvers.solve import Estimate


def _feedback(step: Step, decision: Decision, reward: float, count: float = 1.0) -> Feedback:
    """One whose outcome has this reward as the first entry of each array, and else 0."""

    def with_reward(leaf: Array) -> Array:
        return jnp.zeros(leaf.size, leaf.dtype).at[:1].set(jnp.asarray(reward, leaf.dtype)).reshape(leaf.shape)

    outcome = jax.tree.map(with_reward, step.outcome)
    return Feedback(arm=decision.arm, reward=outcome, count=jnp.full((), count), t=step.t, memo=decision.memo)


def _differ(one: Any, other: Any) -> Array:
    """Whether two pytrees of arrays differ anywhere."""
    return jnp.array(jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).any(), one, other))).any()


def _numbers(state: Any) -> list[Array]:
    return [
        leaf.astype(float) for leaf in jax.tree.leaves(strong_types(state)) if jnp.issubdtype(leaf.dtype, jnp.number)
    ]


def _told(policy: Policy, step: Step, state: Any, feedback: Feedback) -> Any:
    return without_functions(policy.update(step.problem, with_functions(state), feedback, step.key))


def _updated(policy: Policy, step: Step, cases: list[tuple[Any, Feedback]]) -> Any:
    """The state that `update` gives in each case, stacked. It is traced once."""
    states, feedbacks = jax.tree.map(lambda *leaves: jnp.stack(leaves), *strong_types(cases))
    return jax.vmap(lambda state, feedback: _told(policy, step, state, feedback))(states, feedbacks)


class CreditsLatestChoice(Metric):
    """Looks for a reward that is credited to the policy's latest choice, instead of to the one that earned it.

    After each choice it hands the policy the reward, and has it choose again. An array of the state is *suspect* if
    the choice of another arm changes the effect that a reward has on it, although that effect is the same whichever of
    the two choices the reward is for. It is *cleared* if a choice of the same arm changes the effect too, as a falling
    learning rate does. The value has shape (2, arrays), and says which have been each so far.
    """

    policy: Policy

    def init(self, problem: Problem) -> int:
        return 0

    def update(self, total: Array, step: Step) -> Array:
        state = _told(self.policy, step, step.state, step.feedback)
        observation = Observation(t=step.t, arms=step.arms)
        later_state, later = without_functions(
            self.policy.select(step.problem, with_functions(state), observation, step.key)
        )
        other_arm = _differ(later.arm.features, step.arm.features)
        situations = [(state, step.decision), (later_state, step.decision), (later_state, later)]
        cases = [(own, _feedback(step, decision, reward)) for own, decision in situations for reward in (0.0, 1.0)]
        suspect = []
        cleared = []
        for after in _numbers(_updated(self.policy, step, cases)):
            prompt, late, of_later = after[1::2] - after[::2]  # the effect of the reward in each situation
            size = jnp.abs(prompt).max(initial=0)
            change = jnp.abs(late - prompt).max(initial=0)
            felt = (size > 0) & (late != 0).any()
            suspect.append(other_arm & felt & (change > 1e-2 * size) & (late == of_later).all())
            cleared.append(~other_arm & (change > 1e-3 * size))
        return jnp.logical_or(total, jnp.array([suspect, cleared], bool))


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


def _counting_parts(state: Any) -> Any:
    """A state less the parts that may differ by how the same pulls were split into feedbacks."""

    def kept(node: Any) -> Any:
        if isinstance(node, Gram):
            return node.total
        return None if isinstance(node, History | Estimate) else node

    return jax.tree.map(kept, state, is_leaf=lambda node: isinstance(node, Gram | History | Estimate))


class IgnoresCount(Metric):
    """Whether an array of the state took two pulls in one feedback for one, although a second feedback changes it."""

    policy: Policy

    def init(self, problem: Problem) -> Array:
        return jnp.zeros((), bool)

    def update(self, total: Array, step: Step) -> Array:
        single = _feedback(step, step.decision, 0.0)
        once = _told(self.policy, step, step.state, single)
        cases = [(step.state, single), (step.state, _feedback(step, step.decision, 0.0, count=2.0)), (once, single)]
        ignored = [
            (one == double).all() & ~jnp.isclose(twice, one, rtol=1e-9, atol=1e-9).all()
            for one, double, twice in _numbers(_counting_parts(_updated(self.policy, step, cases)))
        ]
        repeated = jnp.asarray(self.policy.repeats(step.problem, step.state, step.decision)) >= 2
        return total | (repeated & jnp.array(ignored, bool).any())
