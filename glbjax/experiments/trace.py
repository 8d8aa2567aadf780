"""`gb.trace`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from glbjax import validation
from glbjax._backend import machine
from glbjax._backend.compiling import program
from glbjax._backend.precision import numerics
from glbjax.core.environment import Environment
from glbjax.core.policy import Policy
from glbjax.engine.job import Job
from glbjax.engine.schedule import progress_bar
from glbjax.engine.settings import Settings
from glbjax.errors import InputError, Refusal
from glbjax.experiments.arguments import checked_job, labelled, with_alternatives
from glbjax.rounds.loop import Record


def trace(
    env: Environment,
    policy: Policy,
    *,
    horizon: int,
    seed: int = 0,
    index: int = 0,
    progress: bool | None = None,
    precision: str = "float32",
    block_size: int | None = None,
    coverage: bool = False,
    jump: bool = True,
) -> xr.Dataset:
    """Repeats run number `index` of the `gb.simulate` call with the same arguments, and keeps every round.

    It runs that seed's whole block with the same compiled program, which is what makes the bits equal.

    Returns:
        A Dataset over `t` of `choice` (the arm's row, -1 on the ball), its `features`, the `reward`, the cumulative
        `regret` and `failed_fits`, and the policy's diagnostics, such as the `estimate` that the choice was based on.
        `arms` (absent on the ball) and `theta` have a `t` dimension only if they change. With `coverage`, a policy
        that keeps a confidence set adds its `radius`, and whether theta* has `escaped` from it so far. A run that
        jumps has an entry for each decision instead: `t` is its last round, and `reward` sums its `count` pulls.
    """
    envs, policies = labelled("environment", env, Environment), labelled("policy", policy, Policy)
    if len(envs) > 1 or len(policies) > 1:
        raise InputError("trace takes one environment and one policy")
    settings = Settings.checked(horizon, seed, precision, block_size, coverage=coverage, jump=jump)
    index = validation.integer("index", index, minimum=0, maximum=2**32 - 1)
    pairing = envs.popitem(), policies.popitem()
    try:
        job = checked_job(*pairing, settings, set())
    except Refusal as refusal:
        raise with_alternatives(refusal, pairing[0][1], settings) from None
    trace_bytes = 0 if job.jumps else 16 * settings.horizon * (job.dim * (3 if job.fixed else job.n_arms + 3) + 8)
    machine.require(trace_bytes, f"a trace of {settings.horizon:,} rounds")
    device = machine.workers(job.block_bytes, trace_bytes, f"a block of {job.width:,} seeds")[0]

    rounds = np.arange(1, 0 if job.jumps else settings.horizon + 1)
    block, lane = divmod(index, job.width)
    parts = []
    with progress_bar(settings.horizon, progress) as bar:
        for segment in job.segments(job.indices(block), rounds, device):
            parts.append(_own_records(segment.records, lane, segment.recorded))
            bar.update(segment.rounds)
    records: Record = jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
    steps = np.searchsorted(records.played, settings.horizon) + 1
    records = jax.tree.map(lambda values: values[:steps], records)
    rounds = records.played.astype(np.int64)

    variables = {
        "choice": ("t", records.arm.index),
        "features": (("t", "feature"), records.arm.features),
        "reward": ("t", records.reward),
        "regret": ("t", records.regret.astype(np.float64)),
        "failed_fits": ("t", records.failed_fits),
        **_surroundings(job, index, rounds, records.env_state),
    }
    if job.jumps:
        variables["count"] = ("t", np.diff(rounds, prepend=0))
    if records.radius is not None:
        variables |= {"radius": ("t", records.radius), "escaped": ("t", records.escaped)}
    for name, values in records.diagnostics.items():
        if name in variables or name == "t":
            raise InputError(f"the policy's diagnostics use the name {name!r}, which the trace needs itself")
        is_theta = name == "estimate" and values.shape[1:] == (job.dim,)
        variables[name] = (
            ("t", *(["feature"] if is_theta else (f"{name}_{i}" for i in range(1, values.ndim)))),
            values,
        )
    return xr.Dataset(variables, {"t": rounds}, {"seed": settings.seed, "index": index})


def _own_records(records: Record, lane: int, recorded: int) -> Record:
    def own(leaf: jax.Array) -> np.ndarray:
        return np.asarray(leaf)[lane, :recorded].copy()

    return jax.tree.map(own, records)


def _surroundings(job: Job, index: int, rounds: np.ndarray, states_after: Any) -> dict[str, Any]:
    """The arms and theta* of each round, rebuilt from the environment's states."""

    def rebuild(env: Environment, states_after: Any) -> tuple[jax.Array, jax.Array | None]:
        run, t = job.run(env, index), jnp.asarray(rounds, int if job.jumps else jnp.int32)
        states = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b[:-1]]), run.first_env_state(), states_after)
        theta = jax.vmap(run.instance.theta)(states, t)
        if not job.finite:
            return theta, None
        return theta, run.problem.arms.rows if run.problem.arms is not None else jax.vmap(run.arms)(states, t).rows

    with numerics(job.precision):
        theta, arms = jax.device_get(program(rebuild)(job.env, states_after))
    variables: dict[str, Any] = {
        "theta": (("feature",), theta[0])
        if np.allclose(theta, theta[0], 0, 0, equal_nan=True)
        else (("t", "feature"), theta)
    }
    if arms is not None:
        variables["arms"] = (("t", "arm", "feature")[-arms.ndim :], arms)
    return variables
