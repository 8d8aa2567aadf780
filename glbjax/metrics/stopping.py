"""When a run can name the best arm, and whether it is right. `gb.identify` records it."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from glbjax.confidence.radii import RADII
from glbjax.policies.parts.optimism import Centered
from glbjax.protocol import InputError, Metric, Policy, Problem, Step, fields, scope, when

_GROWTH = 100
"""The set is tested again once the rounds have grown by 1 in this many. Any schedule keeps the guarantee."""


class _Total(NamedTuple):
    rounds: Array
    """The rounds whose rewards have been used."""
    named: Array
    correct: Array
    centered: Centered
    """The data for the confidence sequence. It stays empty where the policy's own rule decides."""
    next_test: Array
    failed: Array
    """Whether the test of the last step failed."""


class Stopping(Metric):
    """Ends a run once an arm can be named. The keywords are those of `gb.identify`."""

    delta: float = fields.probability("delta", 0.05)
    epsilon: float = fields.nonnegative("epsilon", 0.0)
    radius: str = fields.choice("radius", RADII, "curvature")
    own_rule: bool = fields.flag("own_rule", True)
    final_only = True
    within_jump = "after"

    def defers_to(self, policy: Policy) -> bool:
        return self.own_rule and policy.has_answer

    def obstacle_to_jumps(self, policy: Policy) -> str | None:
        return None if self.defers_to(policy) else "the stopping rule is tested within a repeated decision"

    def init(self, problem: Problem) -> _Total:
        if not scope.FIXED.holds(problem) or problem.action.name != "arms":
            raise InputError("naming the best arm needs a finite set of single arms that stays the same")
        if problem.delayed:
            raise InputError("naming the best arm needs each reward before the next choice, and these are delayed")
        if problem.family.half_line:
            raise InputError(f"the stopping rule is not for these rewards: {scope.WHOLE_LINE.reason}")
        zero = jnp.zeros((), int)
        no = jnp.zeros((), bool)
        return _Total(zero, zero - 1, no, Centered.start(problem, self.radius), zero, no)

    def update(self, total: _Total, step: Step) -> _Total:
        """It decides from the rewards before this step, as the policy did."""
        if step.arms.restricted:
            raise InputError("naming the best arm needs every arm to be on offer in every round")
        answer = step.answer if self.own_rule else None
        if answer is None:
            total, answer = self._tested(total, step)
        named = jnp.asarray(answer, int)
        correct = when(named >= 0, lambda: self._is_right(step, named), total.correct)
        rounds = total.rounds + jnp.where(named >= 0, 0, step.count.astype(int))
        return total._replace(rounds=rounds, named=named, correct=correct)

    def ends_run(self, total: _Total) -> Array:
        return total.named >= 0

    def has_failed(self, total: _Total) -> Array:
        return total.failed

    def read(self, total: _Total) -> Array:
        """The Dataset's variables for `identify`, in their order."""
        return jnp.stack([total.rounds, total.named >= 0, total.named, total.correct])

    def _tested(self, total: _Total, step: Step) -> tuple[_Total, Array]:
        """The total with this step's reward, and the arm that the set names without it, or -1."""
        problem = step.problem
        rows = step.arms.rows

        def test() -> tuple[Centered, Array, Array]:
            centered = total.centered.refitted(problem)
            threshold = centered.valid_threshold(problem, self.radius, self.delta)
            best = (rows @ centered.center.theta).argmax().astype(int)
            leads = centered.history.sublevel_set(problem, centered.center, threshold).upper(rows - rows[best])
            failed = ~jnp.isfinite(leads + threshold).all() | jnp.logical_not(centered.center.converged)
            is_beaten = (leads < self.epsilon) | (jnp.arange(len(rows)) == best)
            return centered, jnp.where(is_beaten.all() & ~failed, best, -1), failed

        is_due = (total.rounds >= total.next_test) & (total.named < 0)
        centered, named, failed = when(is_due, test, (total.centered, total.named, jnp.zeros((), bool)))
        next_test = jnp.where(is_due, total.rounds + 1 + total.rounds // _GROWTH, total.next_test)
        return total._replace(centered=centered.add(problem, step.feedback), next_test=next_test, failed=failed), named

    def _is_right(self, step: Step, named: Array) -> Array:
        arm = step.arms.take(named)
        top, own = step.arms.values(step.theta, arm)
        return (step.regret_of(arm) == 0) | ((self.epsilon > 0) & (top - own <= self.epsilon))
