"""Builds a pairing, with errors that name its labels and say what would work."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from glbjax._backend import machine
from glbjax._backend.precision import numerics
from glbjax.engine import staleness
from glbjax.engine.dask import Cluster
from glbjax.engine.pairing import Pairing
from glbjax.engine.settings import Settings
from glbjax.engine.threads import Local
from glbjax.errors import InputError, Refusal
from glbjax.policies import table
from glbjax.policies.armwise.uniform import Uniform
from glbjax.protocol import Environment, Metric, Policy
from glbjax.protocol.scope import GuaranteeWarning
from glbjax.rounds.precision import beyond_float32, ridge_of


class Checker:
    """Builds the pairings of one simulation.

    Attributes:
        too_fine: For the labels of each pairing that runs in float32 and clearly needs more, the reason.
    """

    def __init__(self, metrics: dict[str, Metric]) -> None:
        self.too_fine: dict[tuple[str, str], str] = {}
        self._metrics = metrics
        self._judged: dict[tuple[str, float], str | None] = {}
        self._warned: dict[tuple[str, str], list[str]] = {}
        """What each policy's own check warned of."""
        self._shown: dict[Any, Any] = {}
        """Python's record of the warnings that it has shown, so that it shows each once."""
        self._current: set[Any] = set()
        """The signatures whose code is known to be current."""

    def pairing(
        self, labelled_env: tuple[str, Environment], labelled_policy: tuple[str, Policy], settings: Settings
    ) -> Pairing:
        """The pairing, or a refusal that names it."""
        env_label, env = labelled_env
        policy_label, policy = labelled_policy
        try:
            with self._noting_warnings((env_label, policy_label)):
                pairing = self._with_current_code(env, policy, settings)
        except InputError as error:
            raise type(error)(f"policy {policy_label!r} cannot run on environment {env_label!r}: {error}") from None
        except Exception as error:
            error.add_note(f"while tracing policy {policy_label!r} on environment {env_label!r}")
            raise
        if pairing.precision == "float32" and (reason := self._beyond_float32(env_label, pairing)):
            self.too_fine[env_label, policy_label] = reason
        return pairing

    @contextlib.contextmanager
    def _noting_warnings(self, labels: tuple[str, str]) -> Iterator[None]:
        """Keeps each `GuaranteeWarning`, even one that the user's filters hide, and then passes every warning on."""
        with warnings.catch_warnings(record=True, action="always", category=GuaranteeWarning) as caught:
            yield
        self._warned[labels] = [str(one.message) for one in caught if issubclass(one.category, GuaranteeWarning)]
        for one in caught:
            warnings.warn_explicit(one.message, one.category, one.filename, one.lineno, registry=self._shown)

    def doubts(self, pairings: Mapping[tuple[str, str], Pairing]) -> list[dict[str, str]]:
        """The warnings that bear on the results, each with its environment and policy, for a report."""
        found = []
        for (env, policy), pairing in pairings.items():
            texts = list(dict.fromkeys(self._warned.get((env, policy), [])))
            if pairing.caveat is not None:
                texts.append(f"the guarantee in the policy's paper is only for {pairing.caveat}")
            if reason := self.too_fine.get((env, policy)):
                texts.append(f"float32 may give wrong results, since {reason}")
            found += [{"environment": env, "policy": policy, "text": text} for text in texts]
        return found

    def _with_current_code(self, env: Environment, policy: Policy, settings: Settings) -> Pairing:
        pairing = Pairing(env, policy, settings, self._metrics)
        if pairing.signature not in self._current:
            self._current.add(pairing.signature)
            if staleness.refresh(pairing):
                return Pairing(env, policy, settings, self._metrics)
        return pairing

    def _beyond_float32(self, env_label: str, pairing: Pairing) -> str | None:
        """It reads only the policy's ridge, so the other points of a sweep need no new sample of the environment."""
        key = (env_label, ridge_of(pairing.setup.policy))
        if key not in self._judged:
            self._judged[key] = beyond_float32(pairing.prepared, pairing.settings.seed)
        return self._judged[key]


def on_executor(settings: Settings, executor: Local | Cluster) -> Settings:
    """The settings for an executor's hardware. Kernels that cannot run there are refused, or by default left out."""
    settings = settings._replace(hardware=executor.hardware)
    if settings.engine == machine.XLA or (settings.engine is None and not executor.hardware.is_nvidia):
        return settings
    from glbjax.engine import kernel_check

    faults = [fault for fault in executor.call(kernel_check.fault) if fault is not None]
    if not faults:
        return settings
    reason = f'engine="kernel" cannot run on {executor.hardware.name}: {faults[0]}'
    if settings.engine == machine.KERNEL:
        raise InputError(reason)
    warnings.warn(f'{reason}. This run uses engine="xla", which may be much slower', stacklevel=5)
    return settings._replace(engine=machine.XLA)


def with_alternatives(refusal: Refusal, env: Environment, settings: Settings) -> InputError:
    """The refusal, with the policies that would work, unless it is the environment's own."""
    try:
        pairing = Pairing(env, Uniform(), settings._replace(engine=machine.XLA))
    except InputError:
        return refusal
    with numerics(pairing.precision):
        names = table.suited(pairing.prepared.first_problem())
    return Refusal(f"{refusal}. These policies would work: {', '.join(names)}")
