"""Builds the environments or the policies that one table of a study file describes."""

import inspect
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from glbjax import validation
from glbjax.envs import Delayed, Drifting, GivenMeans
from glbjax.errors import InputError
from glbjax.experiments.choosing import Candidates
from glbjax.experiments.study import values
from glbjax.experiments.study.catalogue import KINDS, find_kind, imported, is_import_path
from glbjax.experiments.sweeps import keywords, name_of, points

SETTINGS = (
    *("horizon", "seeds", "seed", "precision", "block_size", "record", "record_refits", "coverage", "jump"),
    *("share_batch", "skip_refused", "tune_seeds"),
)

_WRAPPERS = (Drifting, Delayed)
"""Their keywords may stand in any environment's table."""


class Entry:
    """A kind and its keywords, of which some may be grids. Those of a family count as its environment's."""

    def __init__(self, role: str, table: dict[str, Any], folder: Path) -> None:
        if "kind" not in table:
            dotted = any(isinstance(one, dict) and "kind" in one for key, one in table.items() if key != "family")
            advice = 'A label that holds a dot needs quotes, as in "a0.5"'
            advice = advice if dotted else validation.suggestion("", KINDS[role])
            raise InputError(f"kind is missing from the keys {list(table)}. {advice}")
        if values.grid_kind(table["kind"]):
            raise InputError(f"kind cannot be swept or tuned; give each {role} a table of its own")
        self.kind, self._folder = find_kind(role, table["kind"], folder), folder
        self.fixed: dict[str, Any] = {}
        self.grids: dict[str, dict[str, list[Any]]] = {kind: {} for kind in values.GRIDS}
        self._family: Entry | None = None
        given = {key: value for key, value in table.items() if key != "kind"}
        self._files = [f"{key} is from {value['file']}" for key, value in given.items() if values.names_file(value)]

        if self.kind in _WRAPPERS:
            own = " and ".join(list(keywords(self.kind))[1:])
            raise InputError(f"in a study file, {self.kind.__name__} is no kind: give {own} to another environment")
        accepted = keywords(self.kind)
        self._wrappers = {kind: [key for key in keywords(kind) if key not in ("env", *accepted)] for kind in _WRAPPERS}
        self._wrappers = self._wrappers if role == "environment" else {}
        accepted |= {key: keywords(kind)[key] for kind, keys in self._wrappers.items() for key in keys}
        for key, value in given.items():
            self._check_key(key, value, accepted)
            self._take(key, value, accepted.get(key))
        if missing := [key for key, slot in accepted.items() if slot.default is slot.empty and key not in given]:
            raise InputError(f"{self.kind.__name__} needs {' and '.join(missing)}")
        if role != "policy" and self.grids["tune"]:
            raise InputError("only a policy's keywords can be tuned; use sweep")

    def _check_key(self, key: str, value: Any, accepted: dict[str, inspect.Parameter]) -> None:
        if isinstance(value, str) and value.endswith(".npy"):
            raise InputError(f'to read an array, write {key} = {{ file = "{value}" }}')
        if key in accepted or inspect.getfullargspec(self.kind).varkw:
            return
        if key in SETTINGS:
            raise InputError(f"{key} belongs at the top of the file, before the first table")
        if "family" in accepted and any(key in keywords(family) for family in KINDS["family"].values()):
            raise InputError(f'{key} belongs to a family: write family = {{ kind = "...", {key} = ... }}')
        validation.choice(f"{self.kind.__name__} key", key, accepted)

    def _take(self, key: str, value: Any, slot: inspect.Parameter | None) -> None:
        if grid := values.grid_kind(value):
            declared = str(slot and slot.annotation)
            listed = values.listed(key, value[grid], whole="int" in declared and "float" not in declared)
            self.grids[grid][key] = [self._value(key, one) for one in listed]
        elif key == "family":
            self._family = self._family_entry(value)
            self.grids["sweep"] |= self._family.grids["sweep"]
        else:
            self.fixed[key] = self._value(key, value)

    def _family_entry(self, value: Any) -> "Entry":
        return Entry("family", value if isinstance(value, dict) else {"kind": value}, self._folder)

    def _value(self, key: str, value: Any) -> Any:
        if key == "family":
            if (family := self._family_entry(value)).grids["sweep"]:
                raise InputError("a sweep over families cannot hold another sweep; list each family")
            return family.build({})
        if key in ("sampler", "rewards") and is_import_path(value):
            return imported(value, self._folder)
        if key == "rewards" and self.kind is GivenMeans:
            return self._value("family", value)
        return values.plain(value, self._folder)

    def build(self, point: dict[str, Any]) -> Any:
        """The object, at one point of the grids."""
        arguments = self.fixed | point
        if self._family is not None:
            arguments["family"] = self._family.build({key: arguments.pop(key) for key in self._family.grids["sweep"]})
        outer = {
            kind: {key: arguments.pop(key) for key in keys if key in arguments} for kind, keys in self._wrappers.items()
        }
        try:
            built = self.kind(**arguments)
            for kind, own in outer.items():
                built = kind(built, **own) if own else built
            return built
        except (ValueError, TypeError) as error:  # the constructor may be the user's
            raise InputError(f"{error} ({', '.join(self._files)})" if self._files else str(error)) from None

    def size(self, grid: str) -> int:
        return math.prod(map(len, self.grids[grid].values()))

    def swept(self, name: str) -> dict[str, dict[str, Any]]:
        """The swept keywords of each point, by label."""
        return points(name, self.grids["sweep"])

    def policy(self, label: str, point: dict[str, Any]) -> Any:
        """The policy at one point of the sweep, or the candidates for it."""
        if not self.grids["tune"]:
            return self.build(point)
        tried = points(str(label), self.grids["tune"])
        return Candidates({name: self.build(point | own) for name, own in tried.items()})


def policy_entries(table: dict[str, Any], envs: Iterable[str], folder: Path) -> dict[str, Entry]:
    """The entry that each environment meets: the policy's table, under those of its `environments` that apply."""
    table, envs = dict(table), list(envs)
    overrides = table.pop("environments", {})
    if not isinstance(overrides, dict) or not all(isinstance(one, dict) for one in overrides.values()):
        raise InputError("the keywords for one environment go in a table [policies.LABEL.environments.ITS_LABEL]")
    for label, override in overrides.items():
        validation.choice("environment", label, dict.fromkeys([*map(name_of, envs), *envs]))
        for key, value in override.items():
            if key == "kind" or "sweep" in (values.grid_kind(value), values.grid_kind(table.get(key))):
                raise InputError(f"{key} cannot differ for {label!r}: all environments share the kind and the sweeps")

    applying = {env: tuple(label for label in dict.fromkeys([name_of(env), env]) if label in overrides) for env in envs}
    entries = {}
    for labels in dict.fromkeys(applying.values()):
        own = {key: value for label in labels for key, value in overrides[label].items()}
        entries[labels] = Entry("policy", table | own, folder)
    return {env: entries[labels] for env, labels in applying.items()}
