"""The contract that every policy must keep, as a test that users can call on their own."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from glbjax import envs, families
from glbjax._backend import machine
from glbjax._backend.compiling import tracing
from glbjax._backend.precision import numerics
from glbjax.core.environment import Environment
from glbjax.core.policy import Policy
from glbjax.engine.job import Job
from glbjax.engine.programs import Programs
from glbjax.engine.settings import Settings
from glbjax.errors import InputError, Refusal
from glbjax.experiments.arguments import labelled

__all__ = ["check_policy"]

_WIDTH = 8


def example_environments(horizon: int) -> dict[str, Environment]:
    """A small problem of each kind, in each family. Bernoulli rewards on fixed arms come first."""
    arms = np.random.default_rng(0).uniform(-0.5, 0.5, (horizon, 6, 2))
    theta = np.array([1.0, -0.7])
    examples: dict[str, Environment] = {}
    for family in (families.Bernoulli(), families.Poisson(), families.Gaussian(0.5)):
        for env in (
            envs.FixedArms(arms[0], theta, family),
            envs.RandomArms(dim=2, n_arms=6, theta_norm=1.5, family=family),
            envs.ChangingArms(dim=2, n_arms=6, theta_norm=1.5, family=family),
            envs.UnitBall(dim=2, theta_norm=1.5, family=family),
            envs.ArmSequence(arms, theta, family),
        ):
            examples[f"{type(env).__name__}/{type(family).__name__}"] = env
    return examples


def check_policy(
    policy: Policy, env: Environment | Mapping[str, Environment] | None = None, *, horizon: int = 40
) -> dict[str, str]:
    """Raises AssertionError if a policy breaks the contract.

    The policy is traced on every environment, and run on the first that it accepts. It must give the same result
    for the same seed, whichever seeds run beside it; choose arms that are on offer; have no failed fit; and need no
    new trace for new seeds or new values of its real hyperparameters.

    Args:
        policy: The policy.
        env: An environment or a mapping from labels to them; by default one of each kind, in each family.
        horizon: The rounds to run, which should reach past any warm-up.

    Returns:
        The reason for each environment that the policy refuses, by label.
    """
    labelled("policy", policy, Policy)
    settings = Settings.checked(horizon, 0, "float32", _WIDTH, coverage=True)
    candidates = example_environments(settings.horizon) if env is None else env
    accepted, refused = [], {}
    for label, candidate in labelled("environment", candidates, Environment).items():
        try:
            Job(candidate, policy, settings)
            accepted.append(candidate)
        except Refusal as error:
            refused[label] = str(error)
        except InputError as error:
            raise AssertionError(f"on {label}: {error}") from error
        except Exception as error:
            error.add_note(f"while tracing the policy on {label}; to refuse a problem, raise ValueError in check()")
            raise
    _require(bool(accepted), f"the policy runs on no environment: {next(iter(refused.values()), '')}")
    _check_runs(accepted[0], policy, settings._replace(jump=False))
    if Job(accepted[0], policy, plain := settings._replace(coverage=False)).jumps:
        _check_runs(accepted[0], policy, plain)
    return refused


def _require(holds: Any, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def _play(job: Job, indices: np.ndarray) -> dict[str, np.ndarray]:
    """Each step of a block, as arrays of shape (seeds, steps, ...)."""
    parts = []
    for segment in job.segments(indices, np.arange(1, job.settings.horizon + 1), machine.devices()[0]):
        records, kept = segment.records, segment.recorded
        fields = {"features": records.arm.features, "regret": records.regret, "failed_fits": records.failed_fits}
        parts.append({name: np.array(value)[:, :kept] for name, value in (fields | records.diagnostics).items()})
    return {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}


def _same(a: dict[str, np.ndarray], b: dict[str, np.ndarray], lanes: slice = slice(None)) -> bool:
    steps = min(a["regret"].shape[1], b["regret"].shape[1])  # a block that jumps goes on until its last seed ends
    return all(np.array_equal(a[name][lanes, :steps], b[name][lanes, :steps], equal_nan=True) for name in a)


def _source(job: Job) -> str:
    with numerics(job.precision), tracing():
        return str(job.programs.outline.lower(job.env, job.policy, job.plan).as_text())


def _check_runs(env: Environment, policy: Policy, settings: Settings) -> None:
    programs = Programs(machine.platform(), optimised=False)
    job = Job(env, policy, settings, programs)
    indices = job.indices(0)
    first = _play(job, indices)
    _require(np.isfinite(first["regret"]).all(), "the policy chose an arm that was not on offer")
    _require(not first["failed_fits"].any(), "some fits failed, or some scores were NaN")

    # Tracing again exposes randomness or state that does not come from the arguments.
    fresh = Job(env, policy, settings, Programs(machine.platform(), optimised=False))
    again = _play(job if _source(fresh) == _source(job) else fresh, indices)
    _require(_same(first, again), "the same seed gave another result; draw all randomness from the key")

    for half in (0, 1):
        among_others = _play(job, np.where(indices % 2 == half, indices, indices + 1000).astype(np.uint32))
        _require(_same(first, among_others, slice(half, None, 2)), "a seed's result depends on its neighbours")

    for field in dataclasses.fields(policy):
        frozen = field.metadata.get("static") and isinstance(getattr(policy, field.name), float)
        _require(not frozen, f"the real hyperparameter {field.name!r} is static, so each new value compiles again")
    traces = programs.traces
    nudged = jax.tree.map(lambda leaf: leaf * 0.9 if isinstance(leaf, float) else leaf, policy)
    _play(Job(env, nudged, settings._replace(seed=1), programs), job.indices(1))
    _require(programs.traces == traces, "new seeds or new values of the hyperparameters caused a new trace")
