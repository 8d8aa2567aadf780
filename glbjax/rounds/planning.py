"""Checks a policy and an environment against each other, and decides how their run is played. Nothing is played."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from glbjax._backend.compiling import program, tracing
from glbjax._backend.jaxprs import reads_every_row
from glbjax._backend.precision import at_once, numerics
from glbjax.errors import InputError, Refusal
from glbjax.metrics import standard
from glbjax.protocol import Arm, ArmSet, Environment, History, Metric, Policy, Problem
from glbjax.protocol.policy import USUAL_DECISIONS, check_suited
from glbjax.rounds import limits
from glbjax.rounds.bandit import REWARDS, Bandit
from glbjax.rounds.casting import cast
from glbjax.rounds.jumps import run_of
from glbjax.rounds.loop import Plan, Setup
from glbjax.validation import is_traced


class Survey(eqx.Module):
    """What an environment is like. Its arrays are only shapes."""

    problem: Problem
    arms: ArmSet
    """Those of round 1."""
    has_true_theta: bool = eqx.field(static=True)


@functools.partial(jax.jit, static_argnums=1)
def _survey(env: Environment, horizon: int) -> Survey:
    bandit = Bandit(env, horizon)
    return Survey(bandit.problem, bandit.arms(bandit.first_state(), jnp.int32(1)), bandit.instance.has_true_theta)


@functools.partial(jax.jit, static_argnums=1)
def _sum_of_rewards(env: Environment, horizon: int) -> jax.Array | None:
    bandit = Bandit(env, horizon)
    arm = Arm(features=jnp.zeros(bandit.problem.dim), index=jnp.int32(0))
    key = bandit.streams[REWARDS]
    return bandit.instance.pull_repeatedly(bandit.problem, bandit.first_state(), arm, jnp.ones(()), key)


@functools.partial(program, optimised=False, static_argnums=1)
def _first_problem(env: Environment, plan: Plan, seed: Any) -> Problem:
    return run_of(Setup(env, None, {}, plan.horizon), plan, seed, 0).problem  # type: ignore[arg-type]


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    """A ValueError from a `check` method is a reason for the user, not a fault in the code."""
    try:
        yield
    except ValueError as error:
        raise Refusal(str(error)) from None


def _check_environment(env: Environment, horizon: int) -> None:
    # What is being traced has no value to check.
    mode = contextlib.suppress(jax.errors.JAXTypeError) if is_traced(env) else at_once()
    with mode, _refusing():
        env.check(horizon)


def row_buffers(state: Any, plan: Plan) -> list[History]:
    """The histories of a state that keep a row for every step."""
    room = plan.decisions or plan.horizon  # a smaller buffer, as for a warm-up, stops growing
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, History))
    histories = [node for node in nodes if isinstance(node, History)]
    return [history for history in histories if history.capacity is not None and history.capacity >= room]


def check_rows(state: Any, policy: Policy, plan: Plan, steps: float, trace: Callable[[], Any]) -> None:
    """Refuses a run of this many steps if it is too long for the rows that the state keeps. `trace` gives its code."""
    if steps <= limits.ROWS or not row_buffers(state, plan):
        return
    if policy.repeats_decisions and not plan.jumps:  # it reads its rows only when it makes a new decision
        return
    advice = "Fixed, finite arms cost the same in every round"
    if reads_every_row(trace()):
        limits.check_length(steps, advice, reads_rows=True)
    limits.check_room(steps, advice)


class Prepared:
    """A policy and an environment that can run together. Building one refuses what cannot.

    Args:
        env: The environment.
        policy: The policy.
        metrics: Those to record beside the standard ones.
        horizon: The number of rounds.
        precision: The precision of a run that does not jump. One that does is in float64.
        tolerance: That of its solves, in standard errors.
        seed: The root seed, whose first problem the policy's `check` is shown.
        no_jumps: Why the run must not jump; None if it may.

    Attributes:
        survey: What the environment is like.
        plan: How the run is played.
        steps: About how many steps it takes.
        precision: The precision that it is played in.
        setup: The environment, the policy and all the metrics, in that precision.
    """

    def __init__(
        self,
        env: Environment,
        policy: Policy,
        metrics: dict[str, Metric],
        *,
        horizon: int,
        precision: str,
        tolerance: float,
        seed: int,
        no_jumps: str | None,
    ) -> None:
        _check_environment(env, horizon)
        with numerics(precision):
            self.survey: Survey = _survey.eval_shape(cast(env, precision), horizon)
        if self.survey.arms.dim != self.survey.problem.dim:
            raise InputError(
                f"the arms have {self.survey.arms.dim} features, but the problem's dim is {self.survey.problem.dim}"
            )
        self._seed = seed
        self._obstacle = no_jumps or self._obstacle_to_jumps(env, policy, metrics, horizon)
        self.plan = self._choose_plan(policy, horizon)._replace(tolerance=tolerance)
        self.precision = "float64" if self.plan.jumps else precision
        every_metric = standard.always(horizon) | metrics
        every_metric = {name: cast(metric, self.precision) for name, metric in every_metric.items()}
        self.setup = Setup(cast(env, self.precision), cast(policy, self.precision), every_metric, horizon)
        with numerics(self.precision), tracing():
            self._check_policy(policy)

    def _obstacle_to_jumps(
        self, env: Environment, policy: Policy, metrics: dict[str, Metric], horizon: int
    ) -> str | None:
        """Why one draw for all the rounds of a decision would not be exact; None if it would."""
        if not policy.repeats_decisions:
            return "the policy does not say how long it repeats a decision, as SGLMPHERS does"
        for metric in metrics.values():
            if obstacle := metric.obstacle_to_jumps(policy):
                return obstacle
        if self.survey.problem.arms is None:
            return "the arms change"
        if self.survey.arms.restricted:
            return "the arms come and go"
        if self.survey.problem.delayed:
            return "the rewards are delayed"
        with numerics("float64"):
            if _sum_of_rewards.eval_shape(cast(env, "float64"), horizon) is None:
                return "the environment cannot draw the sum of many rewards at once"
        return None

    def _choose_plan(self, policy: Policy, horizon: int) -> Plan:
        """Jumps where that is exact, and refuses a run that would not end."""
        if self._obstacle is not None:
            self.steps: float = horizon
            limits.check_length(horizon, f"A longer run needs jumps, and this one takes none: {self._obstacle}")
            return Plan(horizon)
        try:
            self.steps = min(horizon, float(policy.expected_decisions(self.survey.problem)))
        except jax.errors.JAXTypeError:  # it follows from a value that is being traced
            self.steps = min(horizon, USUAL_DECISIONS)
        limits.check_length(self.steps, "Shorten the warm-up, or let the policy switch less often")
        if self.survey.arms.finite:
            return Plan(horizon, decisions=0)  # only a row buffer needs room
        # Rounding the room up lets most values of a hyperparameter share compiled code.
        room = 8 ** max(4, math.ceil(math.log(2 * self.steps, 8)))
        return Plan(horizon, decisions=min(room, horizon))

    def _check_policy(self, policy: Policy) -> None:
        def check(problem: Problem) -> None:
            with _refusing():
                check_suited(policy, problem, self.survey.arms.finite)

        try:
            jax.eval_shape(lambda setup: check(run_of(setup, self.plan, 0, 0).problem), self.setup)
        except jax.errors.JAXTypeError:  # it reads values, not just shapes
            if is_traced(self.setup.env):
                return
            problem = self.first_problem()
            if is_traced(policy):
                with jax.ensure_compile_time_eval(), contextlib.suppress(jax.errors.JAXTypeError):
                    check(problem)
            else:
                with at_once():
                    check(problem)

    def first_problem(self) -> Problem:
        """That of seed 0, computed."""
        with numerics(self.precision), at_once():
            return _first_problem(self.setup.env, self.plan, np.uint32(self._seed))

    def absent_metrics(self) -> dict[str, str]:
        """Why each metric that the policy cannot give is absent. It traces the start of the run."""
        reasons: dict[str, str] = {}
        with numerics(self.precision):
            jax.eval_shape(lambda setup: run_of(setup, self.plan, 0, 0).start(reasons), self.setup)
        return reasons
