"""The rounds of one seed."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike

from glbjax._backend.batching import block_max
from glbjax._backend.precision import TOLERANCE, solving_to
from glbjax.protocol import Arm, ArmSet, Decision, Environment, Feedback, Metric, Observation, Policy, Step
from glbjax.protocol.metric import can_end_run, measures
from glbjax.rounds import totals
from glbjax.rounds.bandit import METRICS, REWARDS, Bandit, most_owed, rewards_known
from glbjax.rounds.failures import Failures
from glbjax.rounds.states import kept_alike, strong_types, zeros
from glbjax.rounds.steps import Counted, Learner

STOPS = 32
"""The most rounds that one call of `Run.advance` records, where a run is played in several calls."""


class Setup(NamedTuple):
    """What is run. It is a pytree, so new values of its real fields need no new compiled code."""

    env: Environment
    policy: Policy
    metrics: dict[str, Metric]
    """The standard ones and the user's."""
    last_round: ArrayLike
    """The horizon as a value. The loop reads this one, so that its code is the same for every horizon."""


class Plan(NamedTuple):
    """The choices of a run that its compiled code depends on."""

    horizon: int
    tolerance: float = TOLERANCE
    decisions: int | None = None
    """In a run that jumps, how many a row buffer has room for; None round by round."""
    varying: tuple[bool, ...] = ()
    """If a block mixes the points of a sweep: which leaves of the setup have a seed axis."""

    @property
    def jumps(self) -> bool:
        return self.decisions is not None


class StepContext(NamedTuple):
    """What a `Step` holds that is not carried anyway."""

    earlier_env_state: Any
    regret: Array
    refitted: Array


class Carry(NamedTuple):
    """All that passes from one step to the next. The number of the step stays outside, so that it is not batched."""

    state: Any
    env_state: Any
    pending: Feedback
    """The feedback that is owed for the last step."""
    ring: Feedback | None
    """That of the last few steps, if it can be owed for longer than one."""
    context: StepContext | None
    """Those of the last step, if a metric measures it."""
    played: Array
    """The rounds so far."""
    failures: Failures
    totals: totals.Totals


class Record(NamedTuple):
    """What is kept of a recorded step."""

    played: Array
    failed_fits: Array
    readings: dict[str, Array]
    """The value of each metric that the policy can give."""
    arm: Arm
    reward: Array
    env_state: Any
    diagnostics: dict[str, Array]
    before: Any = None
    """In a run that jumps, how things stood before the step."""


class Run:
    """Seed number `index` of a policy in an environment, a round to a step. It exists only while JAX traces."""

    def __init__(self, setup: Setup, plan: Plan, seed: ArrayLike, index: ArrayLike) -> None:
        self.policy = setup.policy
        self.metrics = setup.metrics
        self.last_round = setup.last_round
        self.tolerance = plan.tolerance
        self.bandit = Bandit(setup.env, plan.horizon, seed, index)
        self.instance = self.bandit.instance
        sets_tested = any(metric.tests_sets for metric in setup.metrics.values())
        self.problem = dataclasses.replace(self.bandit.problem, sets_tested=sets_tested, jumps=plan.jumps)
        if plan.decisions is not None:
            self.problem = dataclasses.replace(self.problem, capacity=plan.decisions)
        self.learner = Learner(self.policy, self.problem, self.bandit.streams)

    def start(self, reasons: dict[str, str] | None = None) -> Carry:
        """The carry before round 1. `reasons` gets, for each metric that the policy cannot give, why not."""
        with solving_to(self.tolerance):
            return self._start({} if reasons is None else reasons)

    def _start(self, reasons: dict[str, str]) -> Carry:
        state = self.learner.start()
        env_state = self.bandit.first_state()
        played = jnp.zeros((), int)
        number = jnp.ones((), jnp.int32)
        t = self._round(number, played)
        observation = Observation(t=t, arms=self.bandit.arms(env_state, t))
        blank = jax.eval_shape(lambda: self._play(state, env_state, observation, number)[1])
        room = most_owed(self.problem)
        carry = Carry(
            state=state,
            env_state=env_state,
            pending=zeros(blank),
            ring=None if room == 1 else zeros(blank, room),
            context=StepContext(env_state, jnp.zeros(()), jnp.zeros((), bool)),
            played=played,
            failures=Failures.none(state),
            totals={},
        )
        example = self._as_step(carry, number, observation.arms)
        carry = carry._replace(totals=totals.start_totals(self.metrics, example, reasons))
        if not any(measures(self.metrics[name]) for name in carry.totals):
            carry = carry._replace(context=None)
        return carry

    def advance(self, carry: Carry, edges: Array) -> tuple[Carry, Record]:
        """Plays from step edges[0] + 1 on, and records each of the steps edges[1:]. One that repeats is padding."""
        return lax.scan(self.stretch, carry, (edges[:-1], edges[1:]))

    def stretch(self, carry: Carry, ends: tuple[Array, Array]) -> tuple[Carry, Record]:
        """Plays the steps after the first of `ends`, up to the second, and records that one."""
        done, last = ends
        with solving_to(self.tolerance):
            carry = self._steps(carry, done, last)
            readings = lax.cond(last > done, lambda: self._readings(carry, last), lambda: self.blank_readings(carry))
        record = Record(
            played=carry.played,
            failed_fits=carry.failures.failed_fits,
            readings=readings,
            arm=carry.pending.arm,
            reward=carry.pending.reward,
            env_state=carry.env_state,
            diagnostics=strong_types(self.policy.diagnostics(carry.state)),
        )
        return carry, record

    def _enders(self, carry: Carry) -> list[str]:
        """The metrics that can end a seed's run before the horizon."""
        return [name for name in carry.totals if can_end_run(self.metrics[name])]

    def _has_ended(self, carry: Carry) -> Array:
        return jnp.array([self.metrics[name].ends_run(carry.totals[name]) for name in self._enders(carry)], bool).any()

    def _steps(self, carry: Carry, done: Array, last: Array) -> Carry:
        """Plays the steps after `done`, up to `last`, or until every seed of the block has ended."""
        if not self._enders(carry):
            return lax.fori_loop(done + 1, last + 1, self._step, carry)

        def unfinished(state: tuple[Array, Carry]) -> Array:
            number, own = state
            return (number <= last) & block_max(~self._has_ended(own))

        def step(state: tuple[Array, Carry]) -> tuple[Array, Carry]:
            number, own = state
            return number + 1, self._step(number, own)

        _, carry = lax.while_loop(unfinished, step, (done + 1, carry))
        return carry._replace(played=last.astype(int))

    def _step(self, number: Array, carry: Carry) -> Carry:
        """A seed that has ended plays on while its block does, since masking its state would copy its history."""
        after = self._played_step(number, carry)
        if not self._enders(carry):
            return after
        had_ended = self._has_ended(carry)
        has_ended = had_ended | self._has_ended(after)
        kept = {}
        for name, total in after.totals.items():
            is_frozen = had_ended if name in self._enders(carry) else has_ended
            kept[name] = optax.tree.where(is_frozen, carry.totals[name], total)
        return after._replace(totals=kept, failures=optax.tree.where(had_ended, carry.failures, after.failures))

    def _played_step(self, number: Array, carry: Carry) -> Carry:
        updated = self._deliver(number, carry)
        t = self._round(number, carry.played)
        observation = Observation(t=t, arms=self.bandit.arms(carry.env_state, t))
        selected, feedback = self._play(updated.state, carry.env_state, observation, number)
        counted = updated.then(selected)
        regret = self.instance.regret(self.problem, carry.env_state, observation, feedback.arm)
        env_state = strong_types(self.instance.update(carry.env_state, feedback))
        env_state = kept_alike("the environment's update", carry.env_state, env_state)

        after = carry._replace(
            state=counted.state,
            env_state=env_state,
            pending=feedback,
            ring=_with_entry(carry.ring, number, feedback),
            context=StepContext(carry.env_state, strong_types(jnp.asarray(regret, float)), counted.refitted),
            played=carry.played + feedback.count.astype(int),
        )
        # What the metrics make of the step never reaches the policy.
        step = self._as_step(after, number, observation.arms)
        new_totals = totals.updated(self.metrics, carry.totals, step)
        failed = counted.failed + sum(self.metrics[name].has_failed(total) for name, total in new_totals.items())
        return after._replace(
            context=None if carry.context is None else after.context,
            failures=carry.failures.after(step, number, failed, after.played >= self.last_round),
            totals=new_totals,
        )

    def _deliver(self, number: Array, carry: Carry) -> Counted:
        """The state once it has had the feedback that is due before this step."""

        def deliver(owed: Array, before: Counted) -> Counted:
            feedback = carry.pending
            if carry.ring is not None:
                feedback = jax.tree.map(lambda leaf: leaf[owed % len(leaf)], carry.ring)
            return before.then(self.learner.update(before.state, feedback, owed))

        # Feedback is delivered first, by a loop over what is due. A cond here, or an update after the choice,
        # makes XLA copy the row buffer in every round.
        delivered = rewards_known(self.problem, number - 1)
        due = rewards_known(self.problem, number)
        nothing = Counted(carry.state, jnp.zeros((), bool), jnp.zeros((), jnp.int32))
        return lax.fori_loop(delivered + 1, due + 1, deliver, nothing)

    def _play(self, state: Any, env_state: Any, observation: Observation, number: Array) -> tuple[Counted, Feedback]:
        """The policy's state after its choice, and the feedback that is owed for it."""
        after, decision = self.learner.select(state, observation, number)
        reward, count = self._pull(after.state, env_state, observation, decision, self.bandit.key(REWARDS, number))
        reward = jnp.asarray(reward, float)
        return after, strong_types(
            Feedback(arm=decision.arm, reward=reward, count=count, t=observation.t, memo=decision.memo)
        )

    def _round(self, number: Array, played: Array) -> Array:
        """The round in which a step begins."""
        return number

    def _pull(
        self, state: Any, env_state: Any, observation: Observation, decision: Decision, key: Array
    ) -> tuple[Array, Array]:
        """The reward of a step, and the pulls that it sums."""
        return self.instance.pull(self.problem, env_state, observation, decision.arm, key), jnp.ones(())

    def _as_step(self, carry: Carry, number: Array, arms: ArmSet) -> Step:
        """The last step, as a metric sees it."""
        assert carry.context is not None
        return Step(
            t=carry.pending.t,
            count=carry.pending.count,
            arms=arms,
            decision=Decision(arm=carry.pending.arm, memo=carry.pending.memo),
            reward=carry.pending.reward,
            regret=carry.context.regret,
            refitted=carry.context.refitted,
            state=carry.state,
            env_state=carry.env_state,
            problem=self.problem,
            key=self.bandit.key(METRICS, number),
            _policy=self.policy,
            _instance=self.instance,
            _earlier_env_state=carry.context.earlier_env_state,
        )

    def _readings(self, carry: Carry, number: Array) -> dict[str, Array]:
        step = None
        if carry.context is not None:
            arms = self.bandit.arms(carry.context.earlier_env_state, carry.pending.t)
            step = self._as_step(carry, number, arms)
        readings = {name: totals.reading(name, self.metrics[name], total, step) for name, total in carry.totals.items()}
        if self._enders(carry):
            for name in filter(lambda name: measures(self.metrics[name]), carry.totals):
                readings[name] = jnp.where(self._has_ended(carry), jnp.nan, readings[name].astype(float))
        return readings

    def blank_readings(self, carry: Carry) -> dict[str, Array]:
        """Zeros in the shape of each metric's value."""
        return zeros(jax.eval_shape(lambda: self._readings(carry, jnp.ones((), jnp.int32))))


def _with_entry(ring: Feedback | None, number: Array, feedback: Feedback) -> Feedback | None:
    if ring is None:
        return None
    return jax.tree.map(
        lambda old, new: lax.dynamic_update_index_in_dim(old, new, number % len(old), 0), ring, feedback
    )
