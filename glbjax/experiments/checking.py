"""Builds a pairing, with errors that name its labels and say what would work."""

from typing import Any

from glbjax._backend.precision import numerics
from glbjax.core.environment import Environment
from glbjax.core.metric import Metric
from glbjax.core.policy import Policy
from glbjax.engine import staleness
from glbjax.engine.pairing import Pairing
from glbjax.engine.settings import Settings
from glbjax.errors import InputError, Refusal
from glbjax.policies import table
from glbjax.policies.uniform import Uniform


def checked_pairing(
    labelled_env: tuple[str, Environment],
    labelled_policy: tuple[str, Policy],
    settings: Settings,
    metrics: dict[str, Metric],
    current: set[Any],
) -> Pairing:
    """The pairing, or a refusal that names it. `current` gathers the signatures whose code is known to be current."""
    env_label, env = labelled_env
    policy_label, policy = labelled_policy
    try:
        pairing = Pairing(env, policy, settings, metrics)
        if pairing.signature not in current:
            current.add(pairing.signature)
            if staleness.refresh(pairing):
                return Pairing(env, policy, settings, metrics)
        return pairing
    except InputError as error:
        raise type(error)(f"policy {policy_label!r} cannot run on environment {env_label!r}: {error}") from None
    except Exception as error:
        error.add_note(f"while tracing policy {policy_label!r} on environment {env_label!r}")
        raise


def with_alternatives(refusal: Refusal, env: Environment, settings: Settings) -> InputError:
    """The refusal, with the policies that would work, unless it is the environment's own."""
    try:
        pairing = Pairing(env, Uniform(), settings)
    except InputError:
        return refusal
    with numerics(pairing.precision):
        names = table.suited(pairing.prepared.first_problem())
    return Refusal(f"{refusal}. These policies would work: {', '.join(names)}")
