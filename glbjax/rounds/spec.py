"""Checks a policy and an environment against each other, and decides how their run is played. Nothing is played."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from glbjax._backend import compiling, machine
from glbjax._backend.tracing import at_once, for_compiler, numerics
from glbjax.errors import InputError, Refusal
from glbjax.metrics import standard
from glbjax.protocol import Arm, ArmSet, Environment, History, Metric, Policy, Problem
from glbjax.protocol.policy import USUAL_DECISIONS, check_suited
from glbjax.rounds.steps import REWARDS, Bandit
from glbjax.settings import Settings
from glbjax.validation import is_traced

MOST_STEPS = 10**8
"""Rounds, or decisions where they are jumped."""
_MOST_ROWS = 10**7
_SHARED_ROOM = 16_384
_SHARED_UP_TO = 64
"""With more features, that room would take too much memory in a short run."""
STEP_SECONDS = 1e-6
"""A typical cost on one core, from docs/explanation/performance.md."""
_NUMERIC = bool | int | float | np.ndarray | np.number | np.bool_ | jax.Array


class RunSpec(eqx.Module):
    """What is played. It is a pytree, so new values of its real fields need no new compiled code."""

    env: Environment
    policy: Any
    """A `Policy`, or None where only the environment is looked at."""
    metrics: dict[str, Metric]
    """The standard ones and the user's."""
    seed: ArrayLike
    last_round: ArrayLike
    """The horizon as a value. The loop reads this one, so that its code is the same for every horizon."""
    horizon: int = eqx.field(static=True)
    precision: str = eqx.field(static=True)
    tolerance: float = eqx.field(static=True)
    decisions: int | None = eqx.field(static=True, default=None)
    """In a run that jumps, how many a row buffer has room for; None round by round."""
    least_room: int = eqx.field(static=True, default=0)
    """A row buffer has room for at least this many rows, so that the horizons up to it share their code."""

    @property
    def jumps(self) -> bool:
        return self.decisions is not None

    def without_policy(self) -> "RunSpec":
        """The part that all the policies of an environment share."""
        return dataclasses.replace(self, policy=None, metrics={})

    def bandit(self, index: ArrayLike) -> Bandit:
        """What run number `index` meets."""
        told: dict[str, Any] = {"sets_tested": any(one.tests_sets for one in self.metrics.values())}
        told["least_room"] = self.least_room
        if self.jumps:
            told |= {"jumps": True, "capacity": self.decisions}
        return Bandit(self.env, self.horizon, self.seed, index, **told)


class Survey(eqx.Module):
    """What an environment is like. Its arrays are only shapes."""

    problem: Problem
    arms: ArmSet
    """Those of round 1."""
    items: ArmSet | None
    has_true_theta: bool = eqx.field(static=True)

    @property
    def n_arms(self) -> int:
        """The number of arms, or of the items that they are made from; 1 if there are none."""
        return 1 if self.items is None else self.items.rows.shape[0]

    @property
    def is_listed(self) -> bool:
        """Whether a policy can rank the arms, or the items of its kind of action."""
        return self.arms.finite or (self.problem.action.name != "arms" and self.items is not None)


def _survey(spec: RunSpec) -> Survey:
    bandit = spec.bandit(0)
    arms = bandit.arms(bandit.first_state(), jnp.int32(1))
    return Survey(bandit.problem, arms, arms.items, bandit.instance.has_true_theta)


def _sum_of_rewards(spec: RunSpec) -> Array | None:
    bandit = spec.bandit(0)
    arm = Arm(features=jnp.zeros(bandit.problem.dim), index=jnp.int32(0))
    key = bandit.streams[REWARDS]
    return bandit.instance.pull_repeatedly(bandit.problem, bandit.first_state(), arm, jnp.ones(()), key)


def _first_problem(spec: RunSpec) -> Problem:
    return spec.bandit(0).problem


def _shapes(fn: Any, spec: RunSpec) -> Any:
    with numerics(spec.precision):
        code, _ = compiling.traced(fn, spec.without_policy())
    return code.out_info


def survey(spec: RunSpec) -> Survey:
    return _shapes(_survey, spec)


def first_problem(spec: RunSpec) -> Problem:
    """That of seed 0, computed."""
    with numerics(spec.precision), at_once():
        return compiling.call(_first_problem, spec.without_policy())


def prepare(env: Environment, policy: Policy, metrics: dict[str, Metric], settings: Settings) -> RunSpec:
    """The run of a policy in an environment, with these metrics beside the standard ones. It refuses what cannot run.

    It jumps where that is exact, and is then in float64.
    """
    horizon = settings.horizon
    # What is being traced has no value to check.
    with contextlib.suppress(jax.errors.JAXTypeError) if is_traced(env) else at_once(), _refusing():
        env.check(horizon)
    metrics = standard.of_run(horizon, settings.coverage) | metrics

    def unplayed(precision: str) -> RunSpec:
        seed = np.uint32(settings.seed)
        return RunSpec(cast(env, precision), None, {}, seed, horizon, horizon, precision, settings.tolerance)

    spec = unplayed(settings.precision)
    found = survey(spec)
    if found.arms.dim != found.problem.dim:
        raise InputError(f"the arms have {found.arms.dim} features, but the problem's dim is {found.problem.dim}")
    machine.require(4 * machine.bytes_of(found.arms), "one seed's arms")
    if settings.coverage and not found.has_true_theta:
        raise Refusal("coverage tests whether the sets hold theta*, and this environment has no true theta")

    obstacle = _obstacle_to_jumps(policy, metrics, found) if settings.jump else "jump is False"
    if obstacle is None and _shapes(_sum_of_rewards, unplayed("float64")) is None:
        obstacle = "the environment cannot draw the sum of many rewards at once"
    if obstacle is None:
        spec = dataclasses.replace(unplayed("float64"), decisions=_room_for_decisions(policy, found))
    else:
        _check_length(horizon, f"A longer run needs jumps, and this one takes none: {obstacle}")
        if settings.shares_horizons and found.problem.dim <= _SHARED_UP_TO:
            spec = dataclasses.replace(spec, least_room=_SHARED_ROOM)
    metrics = {name: cast(metric, spec.precision) for name, metric in metrics.items()}
    played = cast(policy, spec.precision) if policy.traceable else policy
    spec = dataclasses.replace(spec, policy=played, metrics=metrics)
    with numerics(spec.precision), for_compiler():
        _check_policy(policy, spec, found.is_listed)
    return spec


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    """A ValueError from a `check` method is a reason for the user, not a fault in the code."""
    try:
        yield
    except ValueError as error:
        raise Refusal(str(error)) from None


def _obstacle_to_jumps(policy: Policy, metrics: dict[str, Metric], found: Survey) -> str | None:
    """Why one draw for all the rounds of a decision would not be exact; None if it would."""
    if not policy.repeats_decisions:
        return "the policy does not say how long it repeats a decision, as SGLMPHERS does"
    for metric in metrics.values():
        if obstacle := metric.obstacle_to_jumps(policy):
            return obstacle
    if found.problem.arms is None:
        return "the arms change"
    if found.problem.action.outcome_shape != ():
        return "the outcome is not one number"
    if (found.items or found.arms).restricted:
        return "the arms come and go"
    if found.problem.delayed:
        return "the rewards are delayed"
    return None


def _room_for_decisions(policy: Policy, found: Survey) -> int:
    """The rows that a history needs in a run that jumps."""
    horizon = found.problem.horizon
    try:
        decisions = min(horizon, float(policy.expected_decisions(found.problem)))
    except jax.errors.JAXTypeError:  # it follows from a value that is being traced
        decisions = min(horizon, USUAL_DECISIONS)
    _check_length(decisions, "Shorten the warm-up, or let the policy switch less often")
    if found.arms.finite:
        return 0
    # Rounding the room up lets most values of a hyperparameter share compiled code.
    return min(horizon, 8 ** max(4, math.ceil(math.log(2 * decisions, 8))))


def _check_policy(policy: Policy, spec: RunSpec, finite: bool) -> None:
    def check(problem: Problem) -> None:
        with _refusing():
            check_suited(policy, problem, finite)

    if not policy.traceable:
        check(first_problem(spec))
        return
    try:
        jax.eval_shape(lambda spec: check(spec.bandit(0).problem), spec)
    except jax.errors.JAXTypeError:  # it reads values, not just shapes
        if is_traced(spec.env):
            return
        problem = first_problem(spec)
        if is_traced(policy):
            with jax.ensure_compile_time_eval(), contextlib.suppress(jax.errors.JAXTypeError):
                check(problem)
        else:
            with at_once():
                check(problem)


def duration(seconds: float) -> str:
    """A time in the largest unit that suits it."""
    for unit, size in (("years", 31_557_600), ("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.2g} seconds" if seconds < 10 else f"{seconds:.0f} seconds"


def _check_length(steps: float, advice: str) -> None:
    """Refuses a run that would not end, with an estimate."""
    if steps > MOST_STEPS:
        raise InputError(
            f"about {steps:,.0f} rounds would be played one by one. That takes roughly "
            f"{duration(1000 * steps * STEP_SECONDS)} of one core for every 1,000 seeds, and the limit is "
            f"{MOST_STEPS:,} rounds. {advice}"
        )


def row_buffers(state: Any, steps: int) -> list[History]:
    """The histories of a state that keep a row for each of this many steps. A smaller one stops growing."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, History))
    histories = [node for node in nodes if isinstance(node, History)]
    return [history for history in histories if history.capacity is not None and history.capacity >= steps]


def check_rows(spec: RunSpec, state: Any) -> None:
    """Refuses a run whose rows would take too much memory."""
    if spec.horizon > _MOST_ROWS and not spec.policy.repeats_decisions and row_buffers(state, spec.horizon):
        raise InputError(
            f"{spec.horizon:,} rounds would be played, and each seed keeps a row for every one of them. The limit is "
            f"{_MOST_ROWS:,} rounds. Fixed, finite arms need the same memory for any horizon"
        )


def cast(configuration: Any, precision: str) -> Any:
    """The configuration with its real leaves as arrays in that precision, so that new values need no new trace."""
    real_fields = {field.name for field in dataclasses.fields(configuration) if field.type in (float, "float")}

    def one(path: Any, leaf: Any) -> Any:
        name = type(configuration).__name__ + jax.tree_util.keystr(path)
        if callable(leaf) and len(path) > 1:  # such as the activation of a network that is a field
            return jax.tree_util.Partial(leaf)
        if not isinstance(leaf, _NUMERIC):
            raise InputError(f"{name} is a {type(leaf).__name__}: declare it with eqx.field(static=True)")
        declared_real = len(path) == 1 and getattr(path[0], "name", None) in real_fields
        if declared_real or jnp.issubdtype(getattr(leaf, "dtype", type(leaf)), jnp.floating):
            return _real(name, leaf, precision)
        return leaf

    return jax.tree_util.tree_map_with_path(one, configuration)


def _real(name: str, leaf: Any, precision: str) -> Any:
    if is_traced(leaf):
        return leaf.astype(precision)
    given = np.asarray(leaf)
    advice = '; pass precision="float64"' if precision == "float32" else ""
    with np.errstate(over="ignore"):
        result = given.astype(precision)
    if (np.isinf(result) & np.isfinite(given.astype(float))).any():
        raise InputError(f"{name} is too large for {precision}{advice}")
    if given.ndim == 0 and given != 0 and abs(result) < np.finfo(precision).tiny:
        raise InputError(f"{name} is too small for {precision}{advice}")
    return result
