"""The forms that environments and policies may be given in."""

import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from glbjax import validation
from glbjax.errors import InputError
from glbjax.experiments.sweeps import PerEnvironment, changed, keywords, name_of
from glbjax.experiments.tuning import Candidates
from glbjax.metrics.stopping import Stopping
from glbjax.protocol import Environment, Policy

T = TypeVar("T")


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
        absent = [env for env in envs if env not in versions and name_of(env) not in versions]
        if absent:
            raise InputError(f"policy {label!r} has versions for {list(versions)}, but none for {absent[0]!r}")
        found[label] = {env: versions[env if env in versions else name_of(env)] for env in envs}
        for version in found[label].values():
            if not isinstance(version, Candidates):
                _check_kind("policy", version, Policy)
    return found


def from_table(name: str, given: Any, kind: type[T]) -> T:
    """An object from a study's table of its keywords."""
    accepted = inspect.signature(kind).parameters
    if not isinstance(given, dict):
        raise InputError(f"{name} must be a table with some of the keys {', '.join(accepted)}; got {given!r}")
    for key in given:
        validation.choice(f"{name} key", key, accepted)
    return kind(**given)


def under_rule(policy: Policy, rule: Stopping) -> Policy:
    """The policy, with the rule's `delta` and `epsilon` if it is to stop by a rule of its own."""
    if not rule.defers_to(policy):
        return policy
    accepted = keywords(type(policy))
    return changed(policy, {name: getattr(rule, name) for name in ("delta", "epsilon") if name in accepted})
