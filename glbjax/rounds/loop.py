"""The rounds of one seed."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax._backend import keys
from glbjax._backend.summation import RunningSum
from glbjax.core.arms import Arm, ArmSet
from glbjax.core.environment import Environment
from glbjax.core.policy import Policy
from glbjax.core.records import Decision, Feedback, Observation
from glbjax.errors import InputError
from glbjax.rounds import steps
from glbjax.rounds.steps import Counted, Learner, firm


class Plan(NamedTuple):
    """The choices of a run that its compiled code depends on."""

    horizon: int
    coverage: bool = False
    decisions: int | None = None
    """In a run that jumps, how many a row buffer has room for; None round by round."""
    varying: tuple[bool, ...] = ()
    """If a block mixes the points of a sweep: which leaves of the environment and the policy have a seed axis."""


class Tally(NamedTuple):
    played: Array
    regret: RunningSum
    failed_fits: Array
    refits: Array
    best_rounds: Array
    escaped: Array | None
    """Whether theta* has been outside the confidence set; None if that is not recorded."""


class Carry(NamedTuple):
    """All that passes from one round to the next. The number of the step stays outside, so that it is not batched."""

    state: Any
    env_state: Any
    pending: Feedback
    """The last step's."""
    ring: Feedback | None
    """Those of the last steps, if they can be owed for longer than one."""
    tally: Tally


class Record(NamedTuple):
    """What is kept of a recorded round."""

    played: Array
    regret: Array
    failed_fits: Array
    refits: Array
    arm: Arm
    reward: Array
    env_state: Any
    diagnostics: dict[str, Array]
    radius: Array | None
    escaped: Array | None


def final_rounds(horizon: int) -> int:
    """The length of the last tenth of a run."""
    return -(-horizon // 10)


class Run:
    """Seed number `index` of a policy in an environment, a round to a step. It exists only while JAX traces."""

    def __init__(self, env: Environment, policy: Policy, plan: Plan, seed: Array, index: Array) -> None:
        self.streams, self.timing = steps.streams(seed, index), env._timing
        self.instance = env.instance(self.streams[steps.INSTANCE])
        self.problem = self.instance.problem(plan.horizon)
        self.policy, self.horizon, self.coverage = policy, plan.horizon, plan.coverage

    @property
    def learner(self) -> Learner:
        return Learner(self.policy, self.problem, self.streams)

    def _confidence_set(self, state: Any) -> Any:
        return self.policy.confidence_set(self.problem, state) if self.coverage else None

    def _key(self, stream: int, t: Array) -> Array:
        return keys.for_round(self.streams[stream], t)

    def first_env_state(self) -> Any:
        return firm(self.instance.init(self.streams[steps.ENV_INIT]))

    def arms(self, env_state: Any, t: Array) -> ArmSet:
        arms = self.instance.arms(env_state, t, self._key(steps.ARMS, t))
        if not isinstance(arms, ArmSet):
            raise InputError(f"the environment's arms() must return FiniteArms or Ball, got {type(arms).__name__}")
        return arms

    def start(self) -> Carry:
        """The carry before round 1."""
        state, env_state, zero = self.learner.start(), self.first_env_state(), jnp.zeros((), jnp.int32)
        none = jnp.zeros((), int)
        blank = jax.eval_shape(lambda: self._play(state, env_state, zero + 1, self._now(zero + 1, none))[1])
        pending = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), blank)
        room = self.timing.most_owed(self.horizon)
        ring = None if room == 1 else jax.tree.map(lambda leaf: jnp.zeros((room, *leaf.shape), leaf.dtype), blank)
        escaped = None if self._confidence_set(state) is None else jnp.zeros((), bool)
        return Carry(state, env_state, pending, ring, Tally(none, RunningSum.zeros(), zero, zero, none, escaped))

    def _now(self, step: Array, played: Array) -> Array:
        """The round in which a step begins."""
        return step

    def _pull(
        self, state: Any, env_state: Any, observation: Observation, decision: Decision, key: Array
    ) -> tuple[Array, Array]:
        """The reward of a step, and the pulls that it sums."""
        return self.instance.pull(self.problem, env_state, observation, decision.arm, key), jnp.ones(())

    def _play(self, state: Any, env_state: Any, step: Array, t: Array) -> tuple[Counted, Feedback, Array]:
        """The policy's state after its choice, the feedback that is owed for it, and the regret of one pull."""
        observation = Observation(t=t, arms=self.arms(env_state, t))
        after, decision = self.learner.select(state, observation, step)
        reward, count = self._pull(after.state, env_state, observation, decision, self._key(steps.REWARDS, step))
        feedback = Feedback(arm=decision.arm, reward=jnp.asarray(reward, float), count=count, t=t, memo=decision.memo)
        return after, firm(feedback), self.instance.regret(self.problem, env_state, observation, decision.arm)

    def _deliver(self, step: Array, carry: Carry) -> Counted:
        """The state once it has had the feedback that is due before this step."""

        def deliver(owed: Array, before: Counted) -> Counted:
            feedback = carry.pending
            if carry.ring is not None:
                feedback = jax.tree.map(lambda leaf: leaf[owed % len(leaf)], carry.ring)
            after = self.learner.update(before.state, feedback, owed)
            return Counted(after.state, before.solved | after.solved, before.failed + after.failed)

        # Feedback is delivered first, by a loop over what is due. A cond here, or an update after the choice,
        # makes XLA copy the row buffer in every round.
        nothing = Counted(carry.state, jnp.zeros((), bool), jnp.zeros((), jnp.int32))
        return lax.fori_loop(self.timing.known(step - 1) + 1, self.timing.known(step) + 1, deliver, nothing)

    def _step(self, step: Array, carry: Carry) -> Carry:
        updated, t = self._deliver(step, carry), self._now(step, carry.tally.played)
        (state, solved, failed), feedback, regret = self._play(updated.state, carry.env_state, step, t)
        env_state = firm(self.instance.update(carry.env_state, feedback))
        steps.check_unchanged("the environment's update", carry.env_state, env_state)
        ring = carry.ring
        if ring is not None:
            ring = jax.tree.map(
                lambda old, new: lax.dynamic_update_index_in_dim(old, new, step % len(old), 0), ring, feedback
            )

        escaped = carry.tally.escaped
        if escaped is not None:
            # The set is tested out here, and the answer never reaches the policy.
            escaped |= jnp.logical_not(self._confidence_set(state).contains(self.instance.theta(carry.env_state, t)))
        sound = jnp.asarray(feedback.arm.valid) & jnp.isfinite(regret) & jnp.isfinite(feedback.reward)
        count = feedback.count.astype(int)
        late = jnp.clip(t + count - 1 - (self.horizon - final_rounds(self.horizon)), 0, count)
        tally = Tally(
            played=carry.tally.played + count,
            regret=carry.tally.regret.add(regret * feedback.count),
            failed_fits=carry.tally.failed_fits + jnp.maximum(failed + updated.failed, ~sound),
            refits=carry.tally.refits + (solved | updated.solved),
            best_rounds=carry.tally.best_rounds + jnp.where(regret == 0, late, 0),
            escaped=escaped,
        )
        return Carry(state, env_state, feedback, ring, tally)

    def advance(self, carry: Carry, edges: Array) -> tuple[Carry, Record]:
        """Plays from step edges[0] + 1 on, and records each of the steps edges[1:], which may repeat."""

        def stretch(carry: Carry, ends: tuple[Array, Array]) -> tuple[Carry, Record]:
            carry = lax.fori_loop(ends[0] + 1, ends[1] + 1, self._step, carry)
            kept = self._confidence_set(carry.state)
            return carry, Record(
                played=carry.tally.played,
                regret=carry.tally.regret.value,
                failed_fits=carry.tally.failed_fits,
                refits=carry.tally.refits,
                arm=carry.pending.arm,
                reward=carry.pending.reward,
                env_state=carry.env_state,
                diagnostics=firm(self.policy.diagnostics(carry.state)),
                radius=None if kept is None else jnp.asarray(kept.radius, float),
                escaped=carry.tally.escaped,
            )

        return lax.scan(stretch, carry, (edges[:-1], edges[1:]))
