"""`gb.trace`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array

from glbjax import validation
from glbjax._backend import keys, machine
from glbjax._backend.compiling import program
from glbjax._backend.precision import TOLERANCE, numerics
from glbjax.engine.pairing import Pairing
from glbjax.engine.settings import BlockSize, Settings
from glbjax.engine.threads import Local, progress_bar
from glbjax.errors import InputError, Refusal
from glbjax.experiments.arguments import labelled
from glbjax.experiments.checking import Checker, on_executor, with_alternatives
from glbjax.experiments.layout import axes_of
from glbjax.experiments.warnings import warn_of_absent_metrics, warn_of_precision
from glbjax.metrics.inputs import Metrics, checked_metrics
from glbjax.protocol import Environment, Policy
from glbjax.rounds.bandit import Bandit
from glbjax.rounds.failures import Failures
from glbjax.rounds.loop import Record

Variables = dict[str, tuple[Any, Any]]
"""For each name, its dimensions and its values."""


def trace(
    env: Environment,
    policy: Policy,
    *,
    horizon: int,
    seed: int = 0,
    index: int = 0,
    progress: bool | None = None,
    precision: str = "float64",
    tolerance: float = TOLERANCE,
    engine: str | None = None,
    block_size: BlockSize = None,
    coverage: bool = False,
    jump: bool = True,
    metrics: Metrics | None = None,
) -> xr.Dataset:
    """Repeats run number `index` of the `gb.simulate` call with the same arguments, and keeps every round.

    It runs that seed's whole block with the same compiled program, which is what makes the bits equal. The metrics are
    part of that program, so give the same ones.

    Args:
        env: One environment.
        policy: One policy.
        horizon: The number of rounds.
        seed: The root of all randomness, from 0 to 2**32 - 1.
        index: The number of the run, which is its `seed` coordinate in the results.
        progress: Whether to show a bar.
        precision: "float64", or "float32", which is faster and may be wrong on a badly scaled problem.
        tolerance: How near each solve must be to the exact one, in standard errors.
        engine: "xla" or "kernel"; by default the one that `gb.simulate` takes.
        block_size: The number of seeds that are computed together, as in that call.
        coverage: Whether to record the policy's confidence set.
        jump: Whether to play a repeated decision in one draw, where that is exact.
        metrics: A mapping from names to metrics, or to functions of the step.

    Returns:
        A Dataset over `t` of `choice` (the arm's row, -1 on the ball), its `features`, the `reward`, the cumulative
        `regret` and `failed_fits`, the metrics, and the policy's diagnostics, such as the `estimate` that the choice
        was based on. If a metric has the name of one of these, that one gets the prefix `traced_`. `first_failure` and
        `failure_cause` are as in `gb.simulate`.

        `arms` (absent on the ball) and `theta` have a `t` dimension only if they change. With `coverage`, a policy
        that keeps a confidence set adds its `radius`, and whether theta* has `escaped` from it so far. A run that
        jumps has an entry for each decision instead: `t` is its last round, and `reward` sums its `count` pulls.
    """
    envs = labelled("environment", env, Environment)
    policies = labelled("policy", policy, Policy)
    if len(envs) > 1 or len(policies) > 1:
        raise InputError("trace takes one environment and one policy")
    settings = Settings.checked(
        horizon, seed, precision, block_size, engine=engine, tolerance=tolerance, coverage=coverage, jump=jump
    )
    settings = on_executor(settings, Local())
    index = validation.integer("index", index, minimum=0, maximum=2**32 - 1)
    env_label, env = envs.popitem()
    policy_label, policy = policies.popitem()
    checker = Checker(checked_metrics(metrics))
    try:
        pairing = checker.pairing((env_label, env), (policy_label, policy), settings)
    except Refusal as refusal:
        raise with_alternatives(refusal, env, settings) from None
    warn_of_precision(checker.too_fine)
    warn_of_absent_metrics({(env_label, policy_label): pairing})

    records, failures = _play(pairing, index, progress)
    variables = _of_steps(pairing, records) | _surroundings(pairing, index, records)
    variables["first_failure"] = ((), failures.first_round)
    variables["failure_cause"] = ((), failures.cause)
    variables |= _diagnostics(pairing, records, taken={"t", *variables})
    for name, variable in _metrics(pairing, records).items():
        if name in variables:
            variables[f"traced_{name}"] = variables[name]
        variables[name] = variable
    attributes = {"seed": settings.seed, "index": index, "precision": pairing.precision, "engine": pairing.engine}
    return xr.Dataset(variables, {"t": records.played.astype(np.int64)}, attributes)


def _trace_bytes(pairing: Pairing) -> int:
    if pairing.plan.jumps:
        return 0
    problem = pairing.survey.problem
    vectors = 3 if problem.arms is not None else pairing.n_arms + 3
    readings = sum(int(np.prod(shape)) for shape in pairing.shapes.values())
    return 16 * pairing.plan.horizon * (problem.dim * vectors + readings + 5)


def _play(pairing: Pairing, index: int, progress: bool | None) -> tuple[Record, Failures]:
    """One seed's record of every step, and its failures, in NumPy arrays."""
    horizon = pairing.plan.horizon
    machine.require(_trace_bytes(pairing), f"a trace of {horizon:,} rounds")
    device = machine.workers(pairing.block_bytes, _trace_bytes(pairing), f"a block of {pairing.block_size:,} seeds")[0]
    block, place = divmod(index, pairing.block_size)

    def own(leaf: Array, steps: int) -> np.ndarray:
        return keys.to_numpy(leaf)[place, :steps].copy()

    stops = np.array([]) if pairing.plan.jumps else np.arange(1, horizon + 1)
    parts = []
    with progress_bar(horizon, progress) as bar:
        for segment in pairing.segments(pairing.indices(block), stops, device):
            parts.append(jax.tree.map(functools.partial(own, steps=len(segment.stops)), segment.records))
            bar.update(segment.rounds)
    records = jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
    # A block that jumps goes on until its last seed has ended.
    steps = np.searchsorted(records.played, horizon) + 1
    records = jax.tree.map(lambda values: values[:steps], records)
    return records, jax.tree.map(lambda leaf: np.asarray(leaf)[place], segment.carry.failures)


def _of_steps(pairing: Pairing, records: Record) -> Variables:
    variables: Variables = {
        "choice": ("t", records.arm.index),
        "features": (("t", "feature"), records.arm.features),
        "reward": ("t", records.reward),
        "regret": ("t", np.asarray(records.readings["regret"], np.float64)),
        "failed_fits": ("t", records.failed_fits),
    }
    if pairing.plan.jumps:
        variables["count"] = ("t", np.diff(records.played, prepend=0))
    for name in ("radius", "escaped"):
        if name in records.readings:
            variables[name] = ("t", records.readings[name])
    return variables


def _diagnostics(pairing: Pairing, records: Record, taken: set[str]) -> Variables:
    variables: Variables = {}
    for name, values in records.diagnostics.items():
        if name in taken:
            raise InputError(f"the policy's diagnostics use the name {name!r}, which the trace needs itself")
        if name == "estimate" and values.shape[1:] == (pairing.survey.problem.dim,):
            axes = ["feature"]
        else:
            axes = [f"{name}_{number}" for number in range(1, values.ndim)]
        variables[name] = (("t", *axes), values)
    return variables


def _metrics(pairing: Pairing, records: Record) -> Variables:
    variables: Variables = {}
    for name, metric in pairing.metrics.items():
        if name in records.readings:
            axes = axes_of(name, metric, pairing.shapes[name])
            variables[name] = (("t", *axes), np.asarray(records.readings[name], np.float64))
        else:
            variables[name] = ("t", np.full(len(records.played), np.nan))
    return variables


@functools.partial(program, static_argnums=1)
def _rebuild(
    env: Environment, horizon: int, seed: Array, index: Array, rounds: Array, states_after: Any
) -> tuple[Array, Array | None]:
    """theta* and the arms' rows in some rounds. The rows have no axis of rounds if they stay the same."""
    bandit = Bandit(env, horizon, seed, index)
    first = bandit.first_state()

    def before_each_round(first: Array, after: Any) -> Array:
        return jnp.concatenate([first[None], keys.from_numpy(after, first)[:-1]])

    states = jax.tree.map(before_each_round, first, states_after)
    theta = jax.vmap(bandit.instance.theta)(states, rounds)
    arms = bandit.problem.arms
    if arms is None:
        arms = jax.vmap(bandit.arms)(states, rounds)
    return theta, None if arms.items is None else arms.items.rows


def _surroundings(pairing: Pairing, index: int, records: Record) -> Variables:
    """The arms and theta* of each round, rebuilt from the environment's states."""
    steps = 1 if pairing.plan.jumps else pairing.plan.horizon  # where a run jumps, neither changes
    rounds = np.arange(1, steps + 1, dtype=np.int32)
    states = jax.tree.map(lambda values: values[:steps], records.env_state)
    seed = np.uint32(pairing.settings.seed)
    with numerics(pairing.precision):
        theta, rows = jax.device_get(
            _rebuild(pairing.setup.env, pairing.plan.horizon, seed, np.uint32(index), rounds, states)
        )
    variables: Variables = {"theta": (("t", "feature"), theta)}
    if np.allclose(theta, theta[0], rtol=0, atol=0, equal_nan=True):
        variables["theta"] = ("feature", theta[0])
    if rows is not None:
        variables["arms"] = (("t", "arm", "feature") if rows.ndim == 3 else ("arm", "feature"), rows)
    return variables
