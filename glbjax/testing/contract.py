"""`gb.testing.check_policy`, and the problems that it tries a policy on."""

import dataclasses
import functools
import uuid
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from glbjax import envs, families
from glbjax._backend import keys, machine
from glbjax.engine.block import Block
from glbjax.engine.job import Job, job_of
from glbjax.envs.feedback import Delayed
from glbjax.errors import InputError, Refusal
from glbjax.experiments.grid import labelled
from glbjax.protocol import Environment, Metric, Policy
from glbjax.protocol.policy import can_play
from glbjax.rounds.record import WHAT_HAPPENED
from glbjax.rounds.spec import prepare
from glbjax.settings import Settings
from glbjax.testing.probes import BreaksRepeats, CreditsLatestChoice, IgnoresCount

_SEEDS = np.arange(8, dtype=np.uint32)
_DELAY = 3

Steps = dict[str, np.ndarray]
"""What was recorded of a block, as arrays of shape (seeds, steps, ...)."""


def check_policy(
    policy: Policy, env: Environment | Mapping[str, Environment] | None = None, *, horizon: int = 40
) -> dict[str, str]:
    """Raises AssertionError if a policy breaks the contract.

    The policy is traced on every environment, and run on the first that it accepts. It must give the same result
    for the same seed, whichever seeds run beside it; choose arms that are on offer; have no failed fit; and need no
    new trace for new seeds or new values of its real hyperparameters. Under a delay it must credit each reward to
    the choice that earned it, unless its `check` refuses the delay. What `repeats` says must come true.

    Args:
        policy: The policy.
        env: An environment or a mapping from labels to them, which may be your own. By default they are small problems
            of each kind of action that the policy plays.
        horizon: The rounds to run, which should reach past any warm-up.

    Returns:
        The reason for each environment that the policy refuses, by label.
    """
    labelled("policy", policy, Policy)
    settings = Settings(horizon=horizon, block_size=len(_SEEDS), engine=machine.DRAFT, jump=False)
    candidates = _examples_for(policy, settings.horizon) if env is None else env
    accepted = []
    refused = {}
    for label, candidate in labelled("environment", candidates, Environment).items():
        try:
            accepted.append((candidate, _with_coverage(candidate, policy, settings)))
        except Refusal as error:
            refused[label] = str(error)
        except InputError as error:
            raise AssertionError(f"on {label}: {error}") from error
        except Exception as error:
            error.add_note(f"while tracing the policy on {label}; to refuse a problem, raise ValueError in check()")
            raise
    _require(accepted, f"the policy runs on no environment: {next(iter(refused.values()), '')}")

    env, first = accepted[0]
    _check_runs(env, policy, first)
    if not policy.traceable:  # the other checks trace its methods
        return refused
    _check_traces(env, policy, first)
    _check_under_delay(env if first.outline.survey.problem.delayed else Delayed(env, delay=_DELAY), policy, settings)
    if policy.repeats_decisions and (jumping := _job(env, policy, settings, jump=True)).spec.jumps:
        _check_repeats(env, policy, settings)
        _check_runs(env, policy, jumping)
    return refused


def _job(env: Environment, policy: Policy, settings: Settings, metrics: Any = None, **changes: Any) -> Job:
    """One that records every round."""
    settings = dataclasses.replace(settings, **changes)
    return job_of(prepare(env, policy, metrics or {}, settings), settings, np.arange(1, settings.horizon + 1))


def _with_coverage(env: Environment, policy: Policy, settings: Settings) -> Job:
    """The job, with coverage wherever there is a theta* to cover."""
    try:
        return _job(env, policy, settings, coverage=True)
    except Refusal:
        return _job(env, policy, settings)


def _require(holds: Any, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def _play(job: Job, indices: np.ndarray = _SEEDS, when: str = "") -> Steps:
    """Plays a block, in which nothing may go wrong."""
    parts = []
    for segment in Block.whole(job).segments(job.rounds, machine.devices()[0], indices=indices):
        records = segment.records
        features = {f"features {number}": leaf for number, leaf in enumerate(jax.tree.leaves(records.arm.features))}
        arrays = records.diagnostics | records.readings | features
        parts.append({name: keys.to_numpy(values)[:, : len(segment.stops)].copy() for name, values in arrays.items()})
    causes, rounds = segment.failures["failure_cause"], segment.failures["first_failure"]
    for index, cause, t in zip(indices, causes, rounds, strict=True):
        _require(not cause, f"{when}{WHAT_HAPPENED.get(cause)}, first in round {t} of seed {index}")
    steps = {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}
    return steps


def _are_same(one: Steps, other: Steps, seeds: slice = slice(None)) -> bool:
    steps = min(one["regret"].shape[1], other["regret"].shape[1])  # a block that jumps goes on until its last seed ends
    return all(np.array_equal(one[name][seeds, :steps], other[name][seeds, :steps], equal_nan=True) for name in one)


def _check_runs(env: Environment, policy: Policy, job: Job) -> None:
    first = _play(job)
    # Tracing again exposes randomness or state that does not come from the arguments.
    again = _play(_job(env, policy, job.settings, occasion=uuid.uuid4().hex))
    _require(_are_same(first, again), "the same seed gave another result; draw all randomness from the key")
    for half in (0, 1):
        among_others = _play(job, np.where(half == _SEEDS % 2, _SEEDS, _SEEDS + 1000))
        _require(_are_same(first, among_others, slice(half, None, 2)), "a seed's result depends on its neighbours")


def _check_traces(env: Environment, policy: Policy, job: Job) -> None:
    """A trace is looked up by the spec's structure and types, as a jitted function's are."""
    for field in dataclasses.fields(policy):
        frozen = field.metadata.get("static") and isinstance(getattr(policy, field.name), float)
        _require(not frozen, f"the real hyperparameter {field.name!r} is static, so each new value compiles again")
    nudged = jax.tree.map(lambda leaf: leaf * 0.9 if isinstance(leaf, float) else leaf, policy)
    _require(
        _job(env, nudged, job.settings, seed=1).outline is job.outline,
        "new seeds or new values of the hyperparameters caused a new trace",
    )


def _check_under_delay(env: Environment, policy: Policy, settings: Settings) -> None:
    try:
        job = _job(env, policy, settings, {"credits latest": CreditsLatestChoice(policy)})
    except Refusal:
        return
    steps = _play(job, when="under a delay, ")
    if "credits latest" not in steps:
        return
    suspect, cleared = np.asarray(steps["credits latest"].any(axis=(0, 1)))
    _require(
        not (suspect & ~cleared).any(),
        "under a delay, a reward is credited to the latest choice instead of its own; in update, read the arm from "
        "feedback.arm, and pass anything else through the decision's memo",
    )


def _check_repeats(env: Environment, policy: Policy, settings: Settings) -> None:
    probes: dict[str, Metric] = {"breaks repeats": BreaksRepeats(policy), "ignores count": IgnoresCount(policy)}
    steps = _play(_job(env, policy, settings, probes))
    _require(
        not steps["breaks repeats"].any(),
        "repeats promises more rounds than the policy keeps its arm for, so a run that jumps would be wrong",
    )
    _require(
        not np.any(steps.get("ignores count", False)),
        "the policy has repeats, but a part of its state ignores feedback.count, so a run that jumps would be wrong",
    )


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


def example_actions(kind: str) -> dict[str, Environment]:
    """Small problems for a built-in kind of action other than single arms, on fixed and on changing items."""
    bernoulli = families.Bernoulli()
    if kind == "slates":
        return {"Slates": envs.Slates(slots=2, n_items=3, dim=2, theta_norm=1.5, family=bernoulli)}
    fixed, changing = (
        sampled(dim=2, n_arms=6, theta_norm=1.5, family=bernoulli) for sampled in (envs.RandomArms, envs.ChangingArms)
    )
    outcomes = functools.partial(envs.Outcomes, theta=[[1, -0.5], [0, 1]], revenues=[1, 0.4])
    first, second = {
        "pairs": (envs.Dueling(fixed), envs.Dueling(changing)),
        "assortments": (envs.Assortments(fixed, size=2), envs.Assortments(changing, size=2, revenues="uniform")),
        "outcomes": (outcomes(fixed), outcomes(changing)),
        "lists": (envs.Lists(fixed, size=2), envs.Lists(changing, size=2, feedback="cascade")),
    }[kind]
    name = type(first).__name__
    return {f"{name}/RandomArms": first, f"{name}/ChangingArms": second}


def _examples_for(policy: Policy, horizon: int) -> dict[str, Environment]:
    examples = example_environments(horizon) if can_play(policy, "arms") else {}
    for kind in ("pairs", "assortments", "outcomes", "lists", "slates"):
        if can_play(policy, kind):
            examples |= example_actions(kind)
    if not examples:
        raise InputError(f"no built-in environment has the actions {policy.plays}; give check_policy your own")
    return examples
