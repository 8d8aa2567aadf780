"""`gb.testing.check_policy`."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import chex
import jax
import numpy as np

from glbjax._backend import keys, machine
from glbjax.engine.pairing import Pairing
from glbjax.engine.programs import Programs
from glbjax.engine.settings import Settings
from glbjax.envs.delayed import Delayed
from glbjax.errors import InputError, Refusal
from glbjax.experiments.arguments import labelled
from glbjax.protocol import Environment, Failure, Metric, Policy
from glbjax.rounds.loop import Setup
from glbjax.testing.examples import example_duels, example_environments
from glbjax.testing.probes import BreaksRepeats, CreditsLatestChoice, IgnoresCount

_BLOCK_SIZE = 8
_DELAY = 3
_FAULTS = {
    Failure.FIT: "some fits failed",
    Failure.STATE: "the state came to hold a NaN or an infinity",
    Failure.SCORE: "some scores were NaN",
    Failure.ARM: "the policy chose an arm that was not on offer",
    Failure.REWARD: "a reward was not finite",
}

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
        env: An environment or a mapping from labels to them; by default one of each kind, in each family, or duels
            for a policy that plays only pairs.
        horizon: The rounds to run, which should reach past any warm-up.

    Returns:
        The reason for each environment that the policy refuses, by label.
    """
    labelled("policy", policy, Policy)
    settings = Settings.checked(horizon, 0, "float64", _BLOCK_SIZE, engine=machine.XLA, jump=False)
    candidates = env
    if env is None:
        candidates = example_environments(settings.horizon) if "arms" in policy.plays else example_duels()
    accepted = []
    refused = {}
    for label, candidate in labelled("environment", candidates, Environment).items():
        try:
            accepted.append(_with_coverage(candidate, policy, settings))
        except Refusal as error:
            refused[label] = str(error)
        except InputError as error:
            raise AssertionError(f"on {label}: {error}") from error
        except Exception as error:
            error.add_note(f"while tracing the policy on {label}; to refuse a problem, raise ValueError in check()")
            raise
    _require(accepted, f"the policy runs on no environment: {next(iter(refused.values()), '')}")

    first = accepted[0]
    _check_runs(first.env, policy, first.settings)
    _check_traces(first)
    _check_under_delay(first, settings)
    if policy.repeats_decisions and Pairing(first.env, policy, settings._replace(jump=True)).plan.jumps:
        _check_repeats(first.env, policy, settings)
        _check_runs(first.env, policy, settings._replace(jump=True))
    return refused


def _with_coverage(env: Environment, policy: Policy, settings: Settings) -> Pairing:
    """The pairing, with coverage wherever there is a theta* to cover."""
    try:
        return Pairing(env, policy, settings._replace(coverage=True))
    except Refusal:
        return Pairing(env, policy, settings)


def _require(holds: Any, message: str) -> None:
    if not holds:
        raise AssertionError(message)


@contextlib.contextmanager
def _explained(message: str) -> Iterator[None]:
    """Puts a failed assertion of chex into the contract's words."""
    try:
        yield
    except AssertionError as error:
        raise AssertionError(message) from error


def _quick(env: Environment, policy: Policy, settings: Settings, metrics: dict[str, Metric] | None = None) -> Pairing:
    """A pairing that is traced afresh, and compiled without optimising."""
    return Pairing(env, policy, settings, metrics, Programs(optimised=False))


def _play(pairing: Pairing, indices: np.ndarray, when: str = "") -> Steps:
    """Plays a block, in which nothing may go wrong."""
    parts = []
    for segment in pairing.segments(indices, np.arange(1, pairing.plan.horizon + 1), machine.devices()[0]):
        records = segment.records
        arrays = records.diagnostics | records.readings | {"features": records.arm.features}
        parts.append({name: keys.to_numpy(values)[:, : len(segment.stops)].copy() for name, values in arrays.items()})
    failures = jax.device_get(segment.carry.failures)
    for place in np.flatnonzero(failures.cause):
        fault = _FAULTS[Failure(failures.cause[place])]
        raise AssertionError(f"{when}{fault}, first in round {failures.first_round[place]} of seed {indices[place]}")
    steps = {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}
    chex.assert_shape(steps["features"], (len(indices), None, pairing.survey.problem.dim))
    return steps


def _assert_same(one: Steps, other: Steps, seeds: slice = slice(None)) -> None:
    steps = min(one["regret"].shape[1], other["regret"].shape[1])  # a block that jumps goes on until its last seed ends
    chex.assert_trees_all_equal(*jax.tree.map(lambda values: values[seeds, :steps], (one, other)))


def _source(pairing: Pairing) -> str:
    with pairing.programs.tracing(pairing.precision):
        return str(pairing.programs.outline.lower(pairing.setup, pairing.plan).as_text())


def _check_runs(env: Environment, policy: Policy, settings: Settings) -> None:
    pairing = _quick(env, policy, settings)
    indices = pairing.indices(0)
    first = _play(pairing, indices)

    # Tracing again exposes randomness or state that does not come from the arguments.
    fresh = _quick(env, policy, settings)
    again = _play(pairing if _source(fresh) == _source(pairing) else fresh, indices)
    with _explained("the same seed gave another result; draw all randomness from the key"):
        _assert_same(first, again)

    for half in (0, 1):
        among_others = _play(pairing, np.where(indices % 2 == half, indices, indices + 1000).astype(np.uint32))
        with _explained("a seed's result depends on its neighbours"):
            _assert_same(first, among_others, slice(half, None, 2))


def _check_traces(pairing: Pairing) -> None:
    """Compiled code is looked up by the setup's structure and types, as a jitted function's traces are."""
    policy = pairing.policy
    for field in dataclasses.fields(policy):
        frozen = field.metadata.get("static") and isinstance(getattr(policy, field.name), float)
        _require(not frozen, f"the real hyperparameter {field.name!r} is static, so each new value compiles again")
    nudged = jax.tree.map(lambda leaf: leaf * 0.9 if isinstance(leaf, float) else leaf, policy)
    other = Pairing(pairing.env, nudged, pairing.settings._replace(seed=1))
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def take(setup: Setup) -> None:
        pass

    with _explained("new seeds or new values of the hyperparameters caused a new trace"):
        take.trace(pairing.setup)
        take.trace(other.setup)


def _check_under_delay(prompt: Pairing, settings: Settings) -> None:
    env = prompt.env if prompt.survey.problem.delayed else Delayed(prompt.env, delay=_DELAY)
    try:
        pairing = _quick(env, prompt.policy, settings, {"credits latest": CreditsLatestChoice(prompt.policy)})
    except Refusal:
        return
    steps = _play(pairing, pairing.indices(0), "under a delay, ")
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
    pairing = _quick(env, policy, settings, probes)
    steps = _play(pairing, pairing.indices(0))
    _require(
        not steps["breaks repeats"].any(),
        "repeats promises more rounds than the policy keeps its arm for, so a run that jumps would be wrong",
    )
    _require(
        not np.any(steps.get("ignores count", False)),
        "the policy has repeats, but a part of its state ignores feedback.count, so a run that jumps would be wrong",
    )
