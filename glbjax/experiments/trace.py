"""`gb.trace`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array

from glbjax import validation
from glbjax._backend import compiling, keys, machine
from glbjax._backend.tracing import numerics
from glbjax.engine.block import Block
from glbjax.engine.executor import Threads, on_executor, progress_bar
from glbjax.engine.job import Job
from glbjax.errors import InputError
from glbjax.experiments.grid import Grid, labelled
from glbjax.experiments.layout import axes_of
from glbjax.experiments.simulate import simulate
from glbjax.experiments.warnings import warn_of_absent_metrics, warn_of_precision
from glbjax.keywords import with_keywords_of
from glbjax.metrics.standard import Metrics
from glbjax.protocol import ArmSet, Environment, Policy
from glbjax.rounds.loop import Record
from glbjax.rounds.spec import RunSpec
from glbjax.settings import MANY_SEEDS, Settings

Variables = dict[str, tuple[Any, Any]]
"""For each name, its dimensions and its values."""


@with_keywords_of(simulate, "horizon", "seed", "progress", "precision", "tolerance", "engine", "block_size", "jump")
def trace(
    env: Environment,
    policy: Policy,
    *,
    index: int = 0,
    seeds: int | None = None,
    coverage: bool = False,
    metrics: Metrics | None = None,
    **settings: Any,
) -> xr.Dataset:
    """Repeats run number `index` of the `gb.simulate` call with the same arguments, and keeps every round.

    It runs that seed's whole block with the same compiled program, which is what makes the bits equal. The metrics are
    part of that program, so give the same ones.

    Args:
        env: One environment.
        policy: One policy.
        index: The number of the run, which is its `seed` coordinate in the results.
        seeds: Those of that call, which decide the size of its blocks if they are 64 or fewer; by default many.
        coverage: Whether to record the policy's confidence set.
        metrics: A mapping from names to metrics, or to functions of the step.

    Returns:
        A Dataset over `t` of `choice` (the arm's row, -1 on the ball), its `features`, the `reward`, the cumulative
        `regret` and `failed_fits`, the metrics, and the policy's diagnostics, such as the `estimate` that the choice
        was based on. If a metric has the name of one of these, that one gets the prefix `traced_`. `first_failure` and
        `failure_cause` are as in `gb.simulate`.

        `arms` (absent on the ball) and `theta` have a `t` dimension only if they change. With `coverage`, a policy
        that keeps a confidence set adds its `radius`, and whether theta* has `escaped` from it so far. A run that
        jumps has an entry for each decision instead: `t` is its last round, and `reward` sums its `count` pulls.
        Where an action has several places, `choice` and `features` have the dimension `place`, and `arms` has the
        items. An `outcome` that is not one number is kept beside the `reward` that it was worth, and so are `revenues`.
    """
    if len(labelled("environment", env, Environment)) > 1 or len(labelled("policy", policy, Policy)) > 1:
        raise InputError("trace takes one environment and one policy")
    index = validation.seed("index", index)
    settings |= {"coverage": coverage, "seeds": MANY_SEEDS if seeds is None else seeds}
    grid = Grid(env, policy, metrics, on_executor(Settings(**settings), Threads()))
    warn_of_precision(grid.too_fine)
    warn_of_absent_metrics(grid.jobs)
    (job,) = grid.jobs.values()

    records, failures = _play(job, index)
    variables = _of_steps(job, records) | _surroundings(job, index, records)
    variables |= {name: ((), failures[name]) for name in ("first_failure", "failure_cause")}
    variables |= _diagnostics(job, records, taken={"t", *variables})
    sizes = xr.Dataset(variables).sizes
    for name, (axes, values) in _metrics(job, records).items():
        if name in variables:
            variables[f"traced_{name}"] = variables[name]
        # Pulls counts the pairs of a duel, for one, where the trace lists its items.
        named = zip(axes, values.shape, strict=True)
        variables[name] = (
            [axis if sizes.get(axis, size) == size else f"{name}_{axis}" for axis, size in named],
            values,
        )
    attributes = {"seed": job.settings.seed, "index": index, "precision": job.spec.precision, "engine": job.engine}
    attributes["block_size"] = job.block_size
    return xr.Dataset(variables, {"t": records.played.astype(np.int64)}, attributes)


def _trace_bytes(job: Job) -> int:
    if job.spec.jumps:
        return 0
    survey = job.outline.survey
    vectors = 3 if survey.problem.arms is not None else survey.n_arms + 3
    readings = sum(int(np.prod(shape)) for shape in job.outline.shapes.values())
    readings += machine.bytes_of((job.outline.record.arm, job.outline.record.outcome)) // 4
    return 16 * job.spec.horizon * (survey.problem.dim * vectors + readings + 5)


def _play(job: Job, index: int) -> tuple[Record, dict[str, Any]]:
    """One seed's record of every step, and its failures, in NumPy arrays."""
    horizon = job.spec.horizon
    machine.require(_trace_bytes(job), f"a trace of {horizon:,} rounds")
    device = machine.workers(job.block_bytes(), _trace_bytes(job), f"a block of {job.block_size:,} seeds")[0]
    block, place = divmod(index, job.block_size)

    def own(leaf: Array, steps: int) -> np.ndarray:
        return keys.to_numpy(leaf)[place, :steps].copy()

    stops = np.array([]) if job.spec.jumps else np.arange(1, horizon + 1)
    parts = []
    with progress_bar(horizon, job.settings.progress) as bar:
        for segment in Block.whole(job, block).segments(stops, device):
            parts.append(jax.tree.map(functools.partial(own, steps=len(segment.stops)), segment.records))
            bar.update(segment.rounds)
    records = jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
    # A block that jumps goes on until its last seed has ended.
    steps = np.searchsorted(records.played, horizon) + 1
    records = jax.tree.map(lambda values: values[:steps], records)
    return records, {name: values[place] for name, values in segment.failures.items()}


def _parts(name: str, value: Any, axes: tuple[str, ...]) -> Variables:
    """An array whose last dimensions are the last of `axes`, or each array of a pytree, named by its path."""
    if isinstance(value, np.ndarray) and value.ndim <= len(axes) + 1:
        return {name: (("t", *axes[len(axes) + 1 - value.ndim :]), value)}
    variables: Variables = {}
    for path, leaf in jax.tree_util.tree_leaves_with_path(value):
        own = f"{name}_{jax.tree_util.keystr(path, simple=True, separator='_')}" if path else name
        variables[own] = (("t", *(f"{own}_axis_{number}" for number in range(1, leaf.ndim))), leaf)
    return variables


def _of_steps(job: Job, records: Record) -> Variables:
    is_own_kind = job.outline.survey.problem.action.outcome_shape is None
    places = () if is_own_kind else ("place",)
    variables: Variables = {
        **_parts("choice", records.arm.index, places),
        **_parts("features", records.arm.features, (*places, "feature")),
        **_parts("outcome", records.outcome, places),
        "reward": ("t", records.reward),
        "regret": ("t", np.asarray(records.readings["regret"], np.float64)),
        "failed_fits": ("t", records.failures["failed_fits"]),
    }
    if job.spec.jumps:
        variables["count"] = ("t", np.diff(records.played, prepend=0))
    for name in ("radius", "escaped"):
        if name in records.readings:
            variables[name] = ("t", records.readings[name])
    return variables


def _diagnostics(job: Job, records: Record, taken: set[str]) -> Variables:
    variables: Variables = {}
    for name, values in records.diagnostics.items():
        if name in taken:
            raise InputError(f"the policy's diagnostics use the name {name!r}, which the trace needs itself")
        if name == "estimate" and values.shape[1:] == (job.outline.survey.problem.dim,):
            axes = ["feature"]
        else:
            axes = [f"{name}_{number}" for number in range(1, values.ndim)]
        variables[name] = (("t", *axes), values)
    return variables


def _metrics(job: Job, records: Record) -> Variables:
    variables: Variables = {}
    for name, metric in job.metrics.items():
        if name in records.readings:
            axes = axes_of(name, metric, job.outline.shapes[name])
            variables[name] = (("t", *axes), np.asarray(records.readings[name], np.float64))
        else:
            variables[name] = (("t",), np.full(len(records.played), np.nan))
    return variables


def _rebuild(spec: RunSpec, index: Array, rounds: Array, states_after: Any) -> tuple[Array, dict[str, Array]]:
    """theta* in some rounds, and what is known of their items. That has no axis of rounds if it stays the same."""
    bandit = spec.bandit(index)
    first = bandit.first_state()

    def before_each_round(first: Array, after: Any) -> Array:
        return jnp.concatenate([first[None], keys.from_numpy(after, first)[:-1]])

    states = jax.tree.map(before_each_round, first, states_after)
    theta = jax.vmap(bandit.instance.theta)(states, rounds)

    def known_of(arms: ArmSet) -> dict[str, Array]:
        return arms.side_information | ({} if arms.items is None else {"arms": arms.items.rows})

    if bandit.problem.arms is not None:
        return theta, known_of(bandit.problem.arms)
    return theta, jax.vmap(lambda state, t: known_of(bandit.arms(state, t)))(states, rounds)


def _surroundings(job: Job, index: int, records: Record) -> Variables:
    """The arms and theta* of each round, rebuilt from the environment's states."""
    steps = 1 if job.spec.jumps else job.spec.horizon  # where a run jumps, neither changes
    rounds = np.arange(1, steps + 1, dtype=np.int32)
    states = jax.tree.map(lambda values: values[:steps], records.env_state)
    with numerics(job.spec.precision):
        rebuilt = compiling.call(_rebuild, job.spec.without_policy(), np.uint32(index), rounds, states, optimised=True)
    theta, known = jax.device_get(rebuilt)
    variables: Variables = {"theta": (("t", "feature"), theta)}
    if np.allclose(theta, theta[0], rtol=0, atol=0, equal_nan=True):
        variables["theta"] = ("feature", theta[0])
    over_items = ("t", "arm") if job.outline.survey.problem.arms is None else ("arm",)
    for name, values in known.items():
        variables[name] = ((*over_items, "feature") if name == "arms" else over_items, values)
    return variables
