"""The rounds of one seed. A step is a round, or in a run that jumps, all the rounds of a repeated decision.

The seeds of a block take their steps together. One that has ended plays on, uncounted, until the others have too:
masking its state instead would copy its history.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from glbjax._backend.batching import block_max, where
from glbjax._backend.tracing import solving_to
from glbjax.protocol import Arm, ArmSet, Decision, Feedback, Observation, Step
from glbjax.protocol.metric import can_end_run, jump_rule, measures
from glbjax.rounds.delivery import Ring, deliver
from glbjax.rounds.record import Failures, Totals, reading, start_totals, updated
from glbjax.rounds.spec import RunSpec
from glbjax.rounds.steps import (
    METRICS,
    REWARDS,
    Bandit,
    Counted,
    Learner,
    checked_outcome,
    kept_alike,
    one_number,
    strong_types,
    zeros,
)

STOPS = 32
"""The most steps that one call of a block's program records."""


class Run(NamedTuple):
    """What no round of one seed changes."""

    spec: RunSpec
    bandit: Bandit
    learner: Any
    """A `Learner`, or a stand-in with its methods."""


class StepContext(NamedTuple):
    """What a `Step` holds that is not carried anyway."""

    earlier_env_state: Any
    regret: Array
    refitted: Array
    looked: Array


class Carry(NamedTuple):
    """All that passes from one step to the next. The number of the step stays outside, so that it is not batched."""

    state: Any
    env_state: Any
    pending: Feedback
    """The feedback that is owed for the last step."""
    worth: Array
    """What that feedback's outcome earned."""
    ring: Ring | None
    """The feedback of the last few steps, if it can be owed for longer than one."""
    context: StepContext | None
    """Those of the last step, if a metric measures it."""
    played: Array
    """The rounds so far."""
    failures: Failures
    totals: Totals


class Record(NamedTuple):
    """What is kept of a recorded step."""

    played: Array
    failures: dict[str, Array]
    """What has gone wrong so far, under the Dataset's names."""
    readings: dict[str, Array]
    """The value of each metric that the policy can give."""
    arm: Arm
    reward: Array
    outcome: Any
    """None where it is the reward."""
    env_state: Any
    diagnostics: dict[str, Array]
    before: tuple[Array, dict[str, Array]] | None
    """Before a jump: the rounds so far, and the values of the metrics whose rule within a jump needs them."""


StepFunction = Callable[[Array, Carry], Carry]


def start(spec: RunSpec, index: ArrayLike, learner: Any = None) -> tuple[Run, Carry, dict[str, str]]:
    """Run number `index`, its carry before round 1, and why each metric that the policy cannot give is absent."""
    bandit = spec.bandit(index)
    run = Run(spec, bandit, learner or Learner(spec.policy, bandit.problem, bandit.streams))
    with solving_to(spec.tolerance):
        state = run.learner.start()
        env_state = bandit.first_state()
        played = jnp.zeros((), int)
        number = jnp.ones((), jnp.int32)
        observation = observe(run, env_state, played, number)
        blank = jax.eval_shape(lambda: _act(run, state, env_state, observation, number)[1])
        carry = Carry(
            state=state,
            env_state=env_state,
            pending=zeros(blank),
            worth=jnp.zeros(()),
            ring=Ring.empty(bandit.schedule, blank),
            context=StepContext(env_state, jnp.zeros(()), jnp.zeros((), bool), jnp.zeros((), bool)),
            played=played,
            failures=Failures.none(state),
            totals={},
        )
        totals, absent = start_totals(spec.metrics, _as_step(run, carry, number, observation.arms))
    is_measured = any(measures(spec.metrics[name]) for name in totals)
    return run, carry._replace(totals=totals, context=carry.context if is_measured else None), absent


def play_round(run: Run, carry: Carry, number: Array) -> tuple[Carry, ArmSet, Array]:
    """The carry after step `number`, with the arms that it offered and the solves that failed in it."""
    bandit = run.bandit
    taught, ring, looked = deliver(bandit, run.learner, carry.state, carry.pending, carry.ring, number)
    observation = observe(run, carry.env_state, carry.played, number)
    selected, feedback, env_state = _act(run, taught.state, carry.env_state, observation, number)
    counted = taught.then(selected)
    regret = bandit.instance.regret(bandit.problem, carry.env_state, observation, feedback.arm)
    worth = bandit.instance.worth(bandit.problem, carry.env_state, observation, feedback.arm, feedback.reward)
    env_state = strong_types(bandit.instance.update(env_state, feedback))
    after = carry._replace(
        state=counted.state,
        env_state=kept_alike("the environment's update", carry.env_state, env_state),
        pending=feedback,
        worth=one_number("the environment's worth", worth),
        ring=None if ring is None else ring.with_step(bandit, number, feedback),
        context=StepContext(carry.env_state, one_number("the environment's regret", regret), counted.refitted, looked),
        played=carry.played + feedback.count.astype(int),
    )
    return after, observation.arms, counted.failed


def _play_and_record(run: Run, number: Array, carry: Carry) -> Carry:
    """What the metrics make of the step never reaches the policy."""
    after, arms, failed = play_round(run, carry, number)
    step = _as_step(run, after, number, arms)
    totals = updated(run.spec.metrics, carry.totals, step)
    failed += sum(run.spec.metrics[name].has_failed(total) for name, total in totals.items())
    return after._replace(
        context=None if carry.context is None else after.context,
        failures=carry.failures.after(step, number, failed, after.played >= run.spec.last_round),
        totals=totals,
    )


def observe(run: Run, env_state: Any, played: Array, number: Array) -> Observation:
    t = jnp.minimum(played + 1, run.spec.last_round) if run.spec.jumps else number
    return Observation(t=t, arms=run.bandit.arms(env_state, t))


def _act(
    run: Run, state: Any, env_state: Any, observation: Observation, number: Array
) -> tuple[Counted, Feedback, Any]:
    """The policy's state after its choice, the feedback that it is owed, and the environment's state after that."""
    instance, problem = run.bandit.instance, run.bandit.problem
    after, decision = run.learner.select(state, observation, number)
    key = run.bandit.key(REWARDS, number)
    if run.spec.jumps:
        wanted = jnp.asarray(run.spec.policy.repeats(problem, after.state, decision), float)
        count = jnp.fmax(jnp.minimum(jnp.floor(wanted), run.spec.last_round - observation.t + 1), 1)
        reward = instance.pull_repeatedly(problem, env_state, decision.arm, count, key)
    else:
        count = jnp.ones(())
        reward, env_state = instance.play(problem, env_state, observation, decision.arm, key)
    reward = checked_outcome(problem, reward)
    feedback = Feedback(arm=decision.arm, reward=reward, count=count, t=observation.t, memo=decision.memo)
    return after, strong_types(feedback), env_state


def _as_step(run: Run, carry: Carry, number: Array, arms: ArmSet) -> Step:
    """The last step, as a metric sees it."""
    assert carry.context is not None
    return Step(
        t=carry.pending.t,
        count=carry.pending.count,
        arms=arms,
        decision=Decision(arm=carry.pending.arm, memo=carry.pending.memo),
        reward=carry.worth,
        outcome=carry.pending.reward,
        regret=carry.context.regret,
        refitted=carry.context.refitted,
        looked=carry.context.looked,
        state=carry.state,
        env_state=carry.env_state,
        problem=run.bandit.problem,
        key=run.bandit.key(METRICS, number),
        _policy=run.spec.policy,
        _instance=run.bandit.instance,
        _earlier_env_state=carry.context.earlier_env_state,
    )


def _stoppers(spec: RunSpec, carry: Carry) -> list[str]:
    """The metrics that can end a seed's run before the horizon."""
    return [name for name in carry.totals if can_end_run(spec.metrics[name])]


def _has_stopped(spec: RunSpec, carry: Carry) -> Array:
    return jnp.array([spec.metrics[name].ends_run(carry.totals[name]) for name in _stoppers(spec, carry)], bool).any()


def has_ended(spec: RunSpec, carry: Carry) -> Array:
    """Whether no later step counts."""
    return _has_stopped(spec, carry) | (carry.played >= spec.last_round)


def _stopping(spec: RunSpec, step: StepFunction, number: Array, carry: Carry) -> Carry:
    """The step, which counts for nothing once a metric has ended the run. A run that jumps is then at its horizon."""
    after = step(number, carry)
    had_stopped = _has_stopped(spec, carry)
    has_stopped = had_stopped | _has_stopped(spec, after)
    totals = {}
    for name, total in after.totals.items():
        is_frozen = had_stopped if name in _stoppers(spec, carry) else has_stopped
        totals[name] = where(is_frozen, carry.totals[name], total)
    played = jnp.where(has_stopped, spec.last_round, after.played) if spec.jumps else after.played
    return after._replace(totals=totals, played=played, failures=where(had_stopped, carry.failures, after.failures))


def _jumping(spec: RunSpec, step: StepFunction, number: Array, carry: Carry) -> Carry:
    """The step, which counts for nothing once the seed has reached the horizon."""
    after = step(number, carry)
    counts = carry.played < spec.last_round
    return after._replace(
        played=jnp.where(counts, after.played, carry.played),
        failures=where(counts, after.failures, carry.failures),
        totals=where(counts, after.totals, carry.totals),
    )


def _steps(run: Run, carry: Carry, done: Array, last: Array) -> Carry:
    """Plays the steps after `done`, up to `last`, or until every seed of the block has stopped."""
    spec = run.spec
    step: StepFunction = functools.partial(_play_and_record, run)
    if _stoppers(spec, carry):
        step = functools.partial(_stopping, spec, step)
    if spec.jumps:
        step = functools.partial(_jumping, spec, step)
    if spec.jumps or not _stoppers(spec, carry):
        return lax.fori_loop(done + 1, last + 1, step, carry)

    def unfinished(state: tuple[Array, Carry]) -> Array:
        number, own = state
        return (number <= last) & block_max(~_has_stopped(spec, own))

    _, carry = lax.while_loop(unfinished, lambda state: (state[0] + 1, step(*state)), (done + 1, carry))
    return carry._replace(played=last.astype(int))


def readings(run: Run, carry: Carry, number: Array) -> dict[str, Array]:
    """The value of each metric after step `number`."""
    metrics = run.spec.metrics
    step = None
    if carry.context is not None:
        step = _as_step(run, carry, number, run.bandit.arms(carry.context.earlier_env_state, carry.pending.t))
    values = {name: reading(name, metrics[name], total, step) for name, total in carry.totals.items()}
    for name in values:
        if _stoppers(run.spec, carry) and measures(metrics[name]):
            values[name] = jnp.where(_has_stopped(run.spec, carry), jnp.nan, values[name].astype(float))
    return values


def stretch(run: Run, carry: Carry, edges: Array) -> tuple[Carry, Record]:
    """Plays the steps after the first of two `edges`, up to the second, and records that one. Equal edges play none."""
    spec = run.spec
    done, last = edges
    before = None
    if spec.jumps:
        needed = [name for name in carry.totals if jump_rule(spec.metrics[name]) != "after"]
        before = carry.played, {name: reading(name, spec.metrics[name], carry.totals[name], None) for name in needed}
    with solving_to(spec.tolerance):
        carry = _steps(run, carry, done, last)
        read = functools.partial(readings, run, carry, last)
        values = lax.cond(last > done, read, lambda: zeros(jax.eval_shape(read)))
    record = Record(
        played=carry.played,
        failures=carry.failures.named(),
        readings=values,
        arm=carry.pending.arm,
        reward=carry.worth,
        outcome=None if run.bandit.problem.action.outcome_shape == () else carry.pending.reward,
        env_state=carry.env_state,
        diagnostics=strong_types(spec.policy.diagnostics(carry.state)),
        before=before,
    )
    return carry, record


def advance(step: Callable[[Any, Array], tuple[Any, Any]], carry: Any, edges: Array) -> tuple[Any, Any]:
    """Takes a `stretch` from each of the edges to the next, and stacks the records."""
    return lax.scan(step, carry, jnp.stack([edges[:-1], edges[1:]], axis=1))
