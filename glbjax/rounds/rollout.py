"""`gb.rollout`: one seed, as a pure function."""

import dataclasses
import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from glbjax import validation
from glbjax._backend import compiling, tracing
from glbjax._backend.batching import block_max
from glbjax.errors import InputError, warn
from glbjax.metrics.standard import Metrics, checked_metrics
from glbjax.protocol import Environment, Policy
from glbjax.protocol.environment import checked_environment
from glbjax.protocol.metric import jump_rule
from glbjax.protocol.policy import check_traceable
from glbjax.rounds import loop
from glbjax.rounds.loop import STOPS, Carry, Run
from glbjax.rounds.precision import beyond_float32, scores_exceed_float32
from glbjax.rounds.record import at_rounds
from glbjax.rounds.spec import MOST_STEPS, RunSpec, check_rows, prepare
from glbjax.settings import Settings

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


def _by_rounds(run: Run, carry: Carry, rounds: Array) -> tuple[Carry, Curves]:
    carry, records = loop.advance(functools.partial(loop.stretch, run), carry, jnp.append(0, rounds).astype(jnp.int32))
    return carry, records.readings


def _by_jumps(run: Run, carry: Carry, rounds: Array) -> tuple[Carry, Curves]:
    def unfinished(progress: tuple[Array, Carry, Curves]) -> Array:
        _, carry, _ = progress
        return block_max(carry.played < run.spec.horizon)

    def go_on(progress: tuple[Array, Carry, Curves]) -> tuple[Array, Carry, Curves]:
        done, carry, curves = progress
        after, records = loop.advance(
            functools.partial(loop.stretch, run), carry, done + jnp.arange(STOPS + 1, dtype=jnp.int32)
        )
        covered = (rounds > carry.played) & (rounds <= after.played)
        began, before = records.before

        def filled(name: str) -> Array:
            readings = (before.get(name), records.readings[name])
            values = at_rounds(rounds, jump_rule(run.spec.metrics[name]), (began, records.played), readings, jnp)
            return jax.vmap(jnp.where)(covered, values, curves[name])

        return done + STOPS, after, {name: filled(name) for name in curves}

    shapes = jax.eval_shape(lambda: loop.readings(run, carry, jnp.ones((), jnp.int32)))
    blank = {name: jnp.zeros((len(rounds), *value.shape)) for name, value in shapes.items()}
    _, carry, curves = lax.while_loop(unfinished, go_on, (jnp.zeros((), jnp.int32), carry, blank))
    return carry, curves


def _play(spec: RunSpec, index: Array, rounds: Array) -> Rollout:
    run, carry, _ = loop.start(spec, index)
    check_rows(spec, carry.state)
    play = _by_jumps if spec.jumps else _by_rounds
    carry, curves = play(run, carry, rounds)
    metrics = {name: values.astype(float) for name, values in curves.items()}
    return Rollout(rounds, curves["regret"], refits=carry.totals["refits"], metrics=metrics, **carry.failures.named())


def _number(name: str, value: Any) -> Any:
    """A seed or an index, which may be traced."""
    if not validation.is_traced(value):
        return np.uint32(validation.seed(name, value))
    if jnp.ndim(value) != 0 or not jnp.issubdtype(value.dtype, jnp.integer):
        raise InputError(f"{name} must be one whole number, got an array of {value.dtype} with shape {value.shape}")
    return value.astype(jnp.uint32)


def _refuse_float32_if_too_coarse(spec: RunSpec) -> None:
    if spec.precision == "float64" or validation.is_traced(spec.env):
        return
    if reason := beyond_float32(spec):
        raise InputError(
            f"float32 would give wrong results here, since {reason}. For float64, call your jitted function within "
            "`with jax.enable_x64(True):`"
        )


def _absent_metrics(spec: RunSpec) -> dict[str, str]:
    """Why each metric that the policy cannot give is absent. It traces the start of the run."""
    reasons: dict[str, str] = {}
    jax.eval_shape(lambda spec: reasons.update(loop.start(spec, 0)[2]), spec)
    return reasons


def _in_callers_precision(run: Rollout) -> Rollout:
    dtypes = jax.tree.map(lambda leaf: jax.dtypes.canonicalize_dtype(leaf.dtype), run)
    with tracing.numerics("float64"):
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
    tolerance: float = tracing.TOLERANCE,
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
    check_traceable(policy, "gb.rollout")
    seed = _number("seed", seed)
    index = _number("index", index)
    asked = checked_metrics(metrics)
    settings = Settings(
        horizon=horizon,
        seed=0 if validation.is_traced(seed) else seed,  # type: ignore[arg-type]
        # A user's `jit` compiles later, under its own setting, so within one the precision cannot be changed.
        precision=tracing.current() if compiling.is_staged() else "float64",
        tolerance=tolerance,
        record=record,
        jump=validation.flag("jump", jump) and tracing.current() == "float64",
    )
    if jump and not settings.jump and policy.repeats_decisions and settings.horizon > MOST_STEPS:
        raise InputError(
            f"over {MOST_STEPS:,} rounds need jumps, and jumps need float64, which jax.enable_x64 turns on"
        )
    rounds = settings.recorded_rounds()
    with tracing.numerics(settings.precision):
        spec = prepare(checked_environment(env), policy, asked, settings)
        _refuse_float32_if_too_coarse(spec)
        spec = dataclasses.replace(spec, seed=seed)
        run = compiling.call(_play, spec, index, rounds, optimised=True)
        if spec.precision == "float32" and validation.is_traced(env):  # nothing can be raised for such values
            run = dataclasses.replace(run, regret=jnp.where(scores_exceed_float32(spec, index), jnp.nan, run.regret))
        if not asked.keys() <= run.metrics.keys():
            for name, reason in _absent_metrics(spec).items():
                warn(f"metric {name!r} is NaN, since this policy cannot give it: {reason}")
    run = _in_callers_precision(run)
    absent = jnp.full(len(rounds), jnp.nan)
    return dataclasses.replace(run, metrics={name: run.metrics.get(name, absent) for name in asked})
