"""The forms that environments, policies and recorded rounds may be given in."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from glbjax import validation
from glbjax._backend import machine
from glbjax._backend.precision import numerics
from glbjax.core.environment import Environment
from glbjax.core.policy import Policy
from glbjax.engine import staleness
from glbjax.engine.job import Job
from glbjax.engine.settings import Settings
from glbjax.errors import InputError, Refusal
from glbjax.experiments.choosing import Candidates
from glbjax.experiments.sweeps import PerEnvironment, name_of
from glbjax.policies import table
from glbjax.policies.uniform import Uniform


def _check_label(role: str, label: Any) -> None:
    if not isinstance(label, str) or not label.strip() or not label.isprintable():
        raise InputError(f"each {role} label must be printable text, got {label!r}")


def _check_kind(role: str, value: Any, kind: type) -> None:
    if isinstance(value, type) and issubclass(value, kind):
        raise InputError(f"{value.__name__} is a class: call it, as in {value.__name__}(...)")
    if not isinstance(value, kind):
        raise InputError(f"expected one {role} or a mapping from labels to them, got {type(value).__name__}")


def _named(role: str, given: Any) -> dict[str, Any]:
    named = dict(given) if isinstance(given, Mapping) else {type(given).__name__: given}
    if not named:
        raise InputError(f"give at least one {role}")
    for label in named:
        _check_label(role, label)
    return named


def labelled(role: str, given: Any, kind: type) -> dict[str, Any]:
    """One object or a mapping of them, as a dict from labels."""
    named = _named(role, given)
    for value in named.values():
        _check_kind(role, value, kind)
    return named


def policy_table(given: Any, envs: dict[str, Environment]) -> dict[str, dict[str, Policy | Candidates]]:
    """For each policy's label, the version that each environment meets."""
    if isinstance(given, PerEnvironment) and given:
        given = {type(next(iter(given.values()))).__name__: given}
    found = {}
    for label, value in _named("policy", given).items():
        versions = value if isinstance(value, Mapping) else dict.fromkeys(envs, value)
        if absent := [env for env in envs if env not in versions and name_of(env) not in versions]:
            raise InputError(f"policy {label!r} has versions for {list(versions)}, but none for {absent[0]!r}")
        found[label] = {env: versions[env if env in versions else name_of(env)] for env in envs}
        for version in found[label].values():
            if not isinstance(version, Candidates):
                _check_kind("policy", version, Policy)
    return found


def checked_job(env: tuple[str, Environment], policy: tuple[str, Policy], settings: Settings, seen: set[Any]) -> Job:
    """The job, or a refusal that names the pairing. `seen` gathers the signatures whose code is known to be current."""
    try:
        job = Job(env[1], policy[1], settings)
        stale = job.signature not in seen and staleness.refresh(job)
        seen.add(job.signature)
        return Job(env[1], policy[1], settings) if stale else job
    except InputError as error:
        raise type(error)(f"policy {policy[0]!r} cannot run on environment {env[0]!r}: {error}") from None
    except Exception as error:
        error.add_note(f"while tracing policy {policy[0]!r} on environment {env[0]!r}")
        raise


def with_alternatives(refusal: Refusal, env: Environment, settings: Settings) -> InputError:
    """The refusal, with the policies that would work, unless it is the environment's own."""
    try:
        job = Job(env, Uniform(), settings)
    except InputError:
        return refusal
    with numerics(job.precision):
        return Refusal(f"{refusal}. These policies would work: {', '.join(table.suited(job.first_problem()))}")


def recorded_rounds(record: Any, horizon: int) -> np.ndarray:
    """The rounds to keep: increasing, and ending at the horizon."""
    if record is None:
        linear = np.linspace(0, horizon, 101)[1:]
        logarithmic = 10 ** (np.arange(np.ceil(10 * np.log10(horizon))) / 10)
        rounds = np.clip(np.concatenate([linear, logarithmic]).round(), 1, horizon)
    else:
        if isinstance(record, range):
            machine.require(64 * len(record), "the list of rounds to record")
        rounds = validation.array("record", record, ("entry",))
        if (bad := (rounds < 1) | (rounds > horizon) | (rounds != rounds.round())).any():
            raise InputError(f"record must hold whole rounds from 1 to {horizon:,}, got {rounds[bad.argmax()]:g}")
    return np.union1d(rounds, [horizon]).astype(np.int64)
