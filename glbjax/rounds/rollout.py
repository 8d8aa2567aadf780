"""`gb.rollout`: one seed, as a pure function."""

import dataclasses
import warnings
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from glbjax import validation
from glbjax._backend import precision
from glbjax._backend.batching import block_max
from glbjax._backend.digests import is_foreign
from glbjax._backend.nesting import Nestable, is_staged
from glbjax.errors import InputError
from glbjax.metrics.inputs import Metrics, checked_metrics
from glbjax.protocol import Environment, Policy
from glbjax.protocol.environment import checked_environment
from glbjax.protocol.metric import jump_rule
from glbjax.rounds import limits
from glbjax.rounds.jumps import at_rounds, run_of
from glbjax.rounds.loop import STOPS, Carry, Plan, Run, Setup
from glbjax.rounds.planning import Prepared, check_rows
from glbjax.rounds.precision import beyond_float32, scores_exceed_float32
from glbjax.rounds.recorded import recorded_rounds

Curves = dict[str, Array]
"""For each metric, its values at the recorded rounds."""


class Rollout(eqx.Module):
    """One seed's results, as a pytree of arrays.

    Attributes:
        t: The recorded rounds, of shape (rounds,).
        regret: The cumulative pseudo-regret at those rounds.
        failed_fits: How many solves failed, or rounds were not finite, in the whole run.
        refits: In how many steps the policy made a new estimate.
        first_failure: The first round that went wrong, or 0 if none did.
        failure_cause: What went wrong in it, as a value of `gb.protocol.Failure`.
        metrics: For each name, the metric's values, of shape (rounds, ...).
    """

    t: Array
    regret: Array
    failed_fits: Array
    refits: Array
    first_failure: Array
    failure_cause: Array
    metrics: Curves


class _Inputs(NamedTuple):
    setup: Setup
    seed: Any
    index: Any
    rounds: Any


def _by_rounds(run: Run, carry: Carry, rounds: Array) -> tuple[Carry, Curves]:
    carry, records = run.advance(carry, jnp.append(0, rounds).astype(jnp.int32))
    return carry, records.readings


def _by_jumps(run: Run, carry: Carry, rounds: Array) -> tuple[Carry, Curves]:
    def unfinished(progress: tuple[Array, Carry, Curves]) -> Array:
        _, carry, _ = progress
        return block_max(carry.played < run.problem.horizon)

    def go_on(progress: tuple[Array, Carry, Curves]) -> tuple[Array, Carry, Curves]:
        done, carry, curves = progress
        after, records = run.advance(carry, done + jnp.arange(STOPS + 1, dtype=jnp.int32))
        covered = (rounds > carry.played) & (rounds <= after.played)
        played = (records.before.played, records.played)

        def filled(name: str) -> Array:
            readings = (records.before.readings.get(name), records.readings[name])
            values = at_rounds(rounds, jump_rule(run.metrics[name]), played, readings, jnp)
            return jax.vmap(jnp.where)(covered, values, curves[name])

        return done + STOPS, after, {name: filled(name) for name in curves}

    blank = {name: jnp.zeros((len(rounds), *value.shape)) for name, value in run.blank_readings(carry).items()}
    _, carry, curves = lax.while_loop(unfinished, go_on, (jnp.zeros((), jnp.int32), carry, blank))
    return carry, curves


@Nestable
def _play(inputs: _Inputs, plan: Plan) -> Rollout:
    run = run_of(inputs.setup, plan, inputs.seed, inputs.index)
    carry = run.start()
    if not plan.jumps:
        trace = jax.make_jaxpr(lambda: _by_rounds(run, carry, inputs.rounds))
        check_rows(carry.state, run.policy, plan, plan.horizon, trace)
    play = _by_jumps if plan.jumps else _by_rounds
    carry, curves = play(run, carry, inputs.rounds)
    return Rollout(
        t=inputs.rounds,
        regret=curves["regret"],
        failed_fits=carry.failures.failed_fits,
        refits=carry.totals["refits"],
        first_failure=carry.failures.first_round,
        failure_cause=carry.failures.cause,
        metrics={name: values.astype(float) for name, values in curves.items()},
    )


def _number(name: str, value: Any) -> Any:
    """A seed or an index, which may be traced."""
    if not validation.is_traced(value):
        return np.uint32(validation.integer(name, value, minimum=0, maximum=2**32 - 1))
    if jnp.ndim(value) != 0 or not jnp.issubdtype(value.dtype, jnp.integer):
        raise InputError(f"{name} must be one whole number, got an array of {value.dtype} with shape {value.shape}")
    return value.astype(jnp.uint32)


def _refuse_float32_if_too_coarse(prepared: Prepared, seed: int) -> None:
    if prepared.precision == "float64" or validation.is_traced(prepared.setup.env):
        return
    if reason := beyond_float32(prepared, seed):
        raise InputError(
            f"float32 would give wrong results here, since {reason}. For float64, call your jitted function within "
            "`with jax.enable_x64(True):`"
        )


def _in_callers_precision(run: Rollout) -> Rollout:
    dtypes = jax.tree.map(lambda leaf: jax.dtypes.canonicalize_dtype(leaf.dtype), run)
    with precision.numerics("float64"):
        return jax.tree.map(lax.convert_element_type, run, dtypes)


def rollout(
    env: Environment,
    policy: Policy,
    *,
    horizon: int,
    seed: ArrayLike = 0,
    index: ArrayLike = 0,
    record: Any = None,
    metrics: Metrics | None = None,
    jump: bool = True,
    tolerance: float = precision.TOLERANCE,
) -> Rollout:
    """Plays one seed, as a pure function that works under your own `jit` and `vmap`.

    It uses the keys of run number `index` of `gb.simulate`. `seed`, `index` and the real fields of the policy, the
    environment and the metrics may be traced. Traced values are not checked, and failures give no warning: read
    `first_failure`.

    It works in float64, and gives its results in the caller's precision. Under `jit` it can only work in that
    precision, and refuses float32 where that clearly will not do. If the environment is traced, the regret is then NaN.
    `jax.enable_x64` turns float64 on.

    Args:
        env: An environment.
        policy: A policy.
        horizon: The number of rounds.
        seed: The root of all randomness, from 0 to 2**32 - 1.
        index: The number of the run.
        record: The rounds to record, as for `gb.simulate`.
        metrics: A mapping from names to metrics, or to functions of the step.
        jump: Whether to play a repeated decision in one draw, where that is exact and the caller is in float64.
        tolerance: How near each solve must be to the exact one, in standard errors.

    Returns:
        A pytree. `t` and `regret` have shape (rounds,), with an entry for each recorded round. `metrics` maps each name
        to an array of shape (rounds, ...). `failed_fits`, `refits`, `first_failure` and `failure_cause` are single
        numbers.
    """
    if not isinstance(policy, Policy):
        raise InputError(f"policy must be one policy, such as gb.policies.SGLMPHE(), got {type(policy).__name__}")
    horizon = validation.integer("horizon", horizon, minimum=1, maximum=limits.HORIZON)
    seed = _number("seed", seed)
    index = _number("index", index)
    asked = checked_metrics(metrics)
    rounds = recorded_rounds(record, horizon)
    no_jumps = None
    if not validation.flag("jump", jump):
        no_jumps = "jump is False"
    elif precision.current() != "float64" and policy.repeats_decisions:
        no_jumps = "jumps need float64, which jax.enable_x64 turns on"

    root_seed = 0 if validation.is_traced(seed) else int(seed)  # type: ignore[arg-type]
    # A user's `jit` compiles later, under its own setting, so within one the precision cannot be changed.
    working_precision = precision.current() if is_staged() else "float64"
    with precision.numerics(working_precision):
        prepared = Prepared(
            checked_environment(env),
            policy,
            asked,
            horizon=horizon,
            precision=working_precision,
            tolerance=limits.checked_tolerance(tolerance),
            seed=root_seed,
            no_jumps=no_jumps,
        )
        _refuse_float32_if_too_coarse(prepared, root_seed)
        run = _play(
            _Inputs(prepared.setup, seed, index, rounds), prepared.plan, is_foreign(prepared.survey.problem.family)
        )
        if prepared.precision == "float32" and validation.is_traced(env):  # nothing can be raised for such values
            is_wrong = scores_exceed_float32(prepared.setup.env, horizon, seed, index)
            run = dataclasses.replace(run, regret=jnp.where(is_wrong, jnp.nan, run.regret))
    run = _in_callers_precision(run)

    if not asked.keys() <= run.metrics.keys():
        for name, reason in prepared.absent_metrics().items():
            warnings.warn(f"metric {name!r} is NaN, since this policy cannot give it: {reason}", stacklevel=2)
    absent = jnp.full(len(rounds), jnp.nan)
    return dataclasses.replace(run, metrics={name: run.metrics.get(name, absent) for name in asked})
