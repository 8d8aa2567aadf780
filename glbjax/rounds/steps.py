"""A policy's two steps, with their keys. The loop and `gb.Agent` share them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from glbjax._backend import keys
from glbjax.errors import InputError
from glbjax.protocol import Arm, Decision, Feedback, Observation, Policy, Problem
from glbjax.protocol.policy import estimates, is_estimate
from glbjax.rounds.bandit import POLICY_INIT, SELECT, UPDATE
from glbjax.rounds.states import kept_alike, strong_types
from glbjax.solvers.estimate import Estimate


def _marked(node: Any) -> Any:
    if not is_estimate(node):
        return node
    return Estimate(
        theta=node.theta,
        status=jnp.asarray(node.status, jnp.int32),
        steps=jnp.asarray(node.steps, jnp.int32),
        counted=jnp.ones_like(node.counted, bool),
    )


class Counted(NamedTuple):
    """A state whose estimates are marked as counted, and what the count found."""

    state: Any
    refitted: Array
    """Whether any estimate was new."""
    failed: Array
    """How many solves failed."""

    @staticmethod
    def of(state: Any) -> "Counted":
        refitted = jnp.zeros((), bool)
        failed = jnp.zeros((), jnp.int32)
        for estimate in estimates(state):
            new = jnp.logical_not(estimate.counted)
            refitted |= new.any()
            failed += (new & jnp.logical_not(estimate.converged)).sum(dtype=jnp.int32)
        return Counted(strong_types(jax.tree.map(_marked, state, is_leaf=is_estimate)), refitted, failed)

    def like(self, method: str, before: Any) -> "Counted":
        """With the state in the types that a method of the policy was given."""
        return self._replace(state=kept_alike(method, before, self.state))

    def then(self, later: "Counted") -> "Counted":
        """The later state, with both counts."""
        return Counted(later.state, self.refitted | later.refitted, self.failed + later.failed)


class Learner(NamedTuple):
    """A policy on one seed's problem. Steps count from 1, and are the rounds unless the run jumps."""

    policy: Policy
    problem: Problem
    streams: Array

    def start(self) -> Any:
        return Counted.of(self.policy.init(self.problem, self.streams[POLICY_INIT])).state

    def select(self, state: Any, observation: Observation, step: Array) -> tuple[Counted, Decision]:
        result = self.policy.select(self.problem, state, observation, keys.for_round(self.streams[SELECT], step))
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Decision)):
            raise InputError("select must return (state, Decision(arm=...))")
        new_state, decision = result
        if not isinstance(decision.arm, Arm):
            raise InputError("Decision.arm must be an Arm, as arms.best, arms.argmax and arms.take return")
        after = Counted.of(new_state).like("select", state)
        after = after._replace(failed=after.failed + jnp.logical_not(decision.arm.solved))
        return after, Decision(arm=strong_types(decision.arm), memo=decision.memo)

    def update(self, state: Any, feedback: Feedback, step: Array) -> Counted:
        """Takes in the reward of that step, with the same key however late it comes."""
        key = keys.for_round(self.streams[UPDATE], step + 1)
        return Counted.of(self.policy.update(self.problem, state, feedback, key)).like("update", state)
