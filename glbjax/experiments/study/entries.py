"""What a study file can name, and how one of its tables becomes environments, policies or a metric."""

import importlib
import inspect
import math
import pkgutil
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from glbjax import envs, families, metrics, policies, validation
from glbjax.envs import GivenMeans
from glbjax.errors import InputError, suggestion
from glbjax.experiments.study import schema
from glbjax.experiments.sweeps import keywords, name_of, points, takes_whole_numbers
from glbjax.experiments.tuning import Candidates
from glbjax.families.base import Family
from glbjax.protocol import Environment, Metric, Policy

BUNDLED = Path(__file__).with_name("bundled")


def _kinds(namespace: ModuleType) -> dict[str, type]:
    return {name: getattr(namespace, name) for name in dir(namespace)}


KINDS = {"environment": _kinds(envs), "family": _kinds(families), "policy": _kinds(policies), "metric": _kinds(metrics)}
"""For each role, the built-in classes by name."""
_BASES = {"environment": Environment, "family": Family, "policy": Policy, "metric": Metric}


def is_wrapper(kind: type) -> bool:
    """Whether a class of environment is built around another, which it takes as `env`."""
    return "env" in keywords(kind)


def wrappers() -> list[type]:
    """The built-in wrappers, in the order in which they go around an environment whose table has their keys."""
    movers = [envs.Piecewise, envs.Rotating, envs.Drifting]
    return [*movers, envs.Nonlinear, envs.HeavyTailed, envs.Dueling, envs.Corrupted, envs.Delayed]


def bundled_studies() -> dict[str, Path]:
    """The file of each study that comes with the package, by name."""
    return {path.stem: path for path in sorted(BUNDLED.glob("*.toml"))}


def is_import_path(name: Any) -> bool:
    """Whether a value names the user's own code, as "module:name" or "module.name" does."""
    return isinstance(name, str) and (":" in name or "." in name.rstrip("."))


def imported(path: str, folder: Path) -> Any:
    """The object at "module:name". The module is looked for beside the study first."""
    module, colon, name = path.partition(":")
    if colon and module.endswith(".py"):
        raise InputError(f'name a module, not a file: "{Path(module).stem}:{name}", beside the study or installed')
    place = str(folder.resolve())
    sys.path.insert(0, place)
    importlib.invalidate_caches()
    try:
        return pkgutil.resolve_name(path.strip())
    except Exception as error:  # it is the user's code that runs
        raise InputError(f"cannot import {path!r}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(place)


def find_kind(role: str, name: Any, folder: Path) -> type:
    """A built-in class, or the user's own by its import path."""
    if not is_import_path(name):
        return KINDS[role][validation.choice(f"{role} kind", name, KINDS[role])]
    kind = imported(name, folder)
    if not (isinstance(kind, type) and issubclass(kind, _BASES[role])):
        raise InputError(f"{name!r} is not a subclass of glbjax.protocol.{_BASES[role].__name__}")
    return kind


def _kind_of(role: str, table: dict[str, Any], folder: Path) -> type:
    """The class that a table names."""
    if "kind" not in table:
        # TOML reads [policies.a0.5] as a table "5" within the table "a0".
        if any(schema.names_kind(value) for key, value in table.items() if key not in ("family", "env", "policy")):
            advice = 'A label that holds a dot needs quotes, as in "a0.5"'
        else:
            advice = suggestion("", KINDS[role])
        raise InputError(f"kind is missing from the keys {list(table)}. {advice}")
    if schema.grid_kind(table["kind"]):
        raise InputError(f"kind cannot be swept or tuned; give each {role} a table of its own")
    kind = find_kind(role, table["kind"], folder)
    if kind in wrappers() and not schema.names_kind(table.get("env")):
        own = ", ".join(key for key in keywords(kind) if key != "env")
        raise InputError(
            f"{kind.__name__} wraps another environment: give its keys ({own}) in that one's table, or name it with "
            'env = { kind = "...", ... }'
        )
    return kind


def _popped(arguments: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """Removes those of the keys that are there, and returns them with their values."""
    return {key: arguments.pop(key) for key in keys if key in arguments}


class Entry:
    """One table of a study file: a kind and its keywords, of which some may be grids.

    An environment's table may also hold the keywords of the built-in wrappers, such as `delay`. A sweep over a keyword
    of its family, or of the environment that it wraps, counts as its own.

    Attributes:
        kind: The class.
        fixed: The keywords that have one value.
        grids: Under "sweep" and under "tune", the values of each such keyword.
    """

    def __init__(self, role: str, table: dict[str, Any], folder: Path) -> None:
        self.kind = _kind_of(role, table, folder)
        self.fixed: dict[str, Any] = {}
        self.grids: dict[str, dict[str, list[Any]]] = {kind: {} for kind in schema.GRIDS}
        self._role = role
        self._folder = folder
        self._parts: dict[str, Entry] = {}
        """The entries of its family and of the environment that it wraps, by keyword."""
        self._wrapper_keys: dict[type, list[str]] = {}
        """The keys that belong to each wrapper, innermost first."""
        given = {key: value for key, value in table.items() if key != "kind"}
        self._files = [f"{key} is from {value['file']}" for key, value in given.items() if schema.names_file(value)]

        accepted = keywords(self.kind)
        required = [key for key, parameter in accepted.items() if parameter.default is parameter.empty]
        if role == "environment":
            for wrapper in wrappers():
                own = {key: one for key, one in keywords(wrapper).items() if key != "env" and key not in accepted}
                self._wrapper_keys[wrapper] = list(own)
                accepted |= own
        for key, value in given.items():
            self._check_key(key, value, accepted)
            self._take(key, value, accepted.get(key))
        if missing := [key for key in required if key not in given]:
            raise InputError(f"{self.kind.__name__} needs {' and '.join(missing)}")
        if role == "metric" and any(self.grids.values()):
            raise InputError("a metric's keywords cannot be swept or tuned; give each version a table of its own")
        if role != "policy" and self.grids["tune"]:
            raise InputError("only a policy's keywords can be tuned; use sweep")

    def _check_key(self, key: str, value: Any, accepted: dict[str, inspect.Parameter]) -> None:
        """Refuses a key that the constructor does not take, and says where it belongs."""
        if isinstance(value, str) and value.endswith(".npy"):
            raise InputError(f'to read an array, write {key} = {{ file = "{value}" }}')
        if key in accepted or inspect.getfullargspec(self.kind).varkw:
            return
        if key in schema.SETTINGS:
            raise InputError(f"{key} belongs at the top of the file, before the first table")
        if "family" in accepted and any(key in keywords(family) for family in KINDS["family"].values()):
            raise InputError(f'{key} belongs to a family: write family = {{ kind = "...", {key} = ... }}')
        validation.choice(f"{self.kind.__name__} key", key, accepted)

    def _take(self, key: str, value: Any, parameter: inspect.Parameter | None) -> None:
        """Keeps a key's value as a grid, as a part or as a fixed keyword."""
        if grid := schema.grid_kind(value):
            listed = schema.listed(key, value[grid], whole=takes_whole_numbers(parameter))
            self._add_grid(grid, key, [self._value(key, one) for one in listed])
        elif part := self._part(key, value):
            self._parts[key] = part
            for grid, own in part.grids.items():
                for own_key, listed in own.items():
                    self._add_grid(grid, own_key, listed)
        else:
            self.fixed[key] = self._value(key, value)

    def _add_grid(self, grid: str, key: str, listed: list[Any]) -> None:
        if key in self.grids[grid]:
            raise InputError(f"{key} is swept twice, here and in a table within this one; sweep only one of them")
        self.grids[grid][key] = listed

    def _part(self, key: str, value: Any) -> "Entry | None":
        """The entry of a family, or of a wrapped environment or policy; None for any other keyword."""
        if key == "family":
            table = value if isinstance(value, dict) else {"kind": value}
            return Entry("family", table, self._folder)
        if key == "env" and self._role == "environment" and is_wrapper(self.kind) and schema.names_kind(value):
            return Entry("environment", value, self._folder)
        if key == "policy" and self._role == "policy":
            return Entry("policy", value if isinstance(value, dict) else {"kind": value}, self._folder)
        return None

    def _value(self, key: str, value: Any) -> Any:
        """What the constructor gets for one value in the file."""
        if part := self._part(key, value):
            if any(part.grids.values()):
                plural = {"family": "families", "env": "environments", "policy": "policies"}[key]
                raise InputError(f"a sweep over {plural} cannot hold another sweep; list each {part._role}")
            return part.build({})
        if key in ("sampler", "rewards", "theta_sampler", "score", "delay") and is_import_path(value):
            return imported(value, self._folder)
        if key == "rewards" and self.kind is GivenMeans:
            return self._value("family", value)
        if key == "changes" and isinstance(value, dict) and not schema.names_file(value):
            return {first: schema.plain(theta, self._folder) for first, theta in value.items()}
        return schema.plain(value, self._folder)

    def build(self, point: dict[str, Any]) -> Any:
        """The object, at one point of the grids."""
        arguments = dict(point)
        parts = {}
        for key, part in self._parts.items():
            parts[key] = part.build(_popped(arguments, [*part.grids["sweep"], *part.grids["tune"]]))
        arguments = self.fixed | arguments | parts
        wrapping = {wrapper: _popped(arguments, keys) for wrapper, keys in self._wrapper_keys.items()}
        try:
            built = self.kind(**arguments)
            for wrapper, own in wrapping.items():
                if own:
                    built = wrapper(env=built, **own)
        except (ValueError, TypeError) as error:  # the constructor may be the user's
            message = str(error)
            if self._files:
                message += f" ({', '.join(self._files)})"
            raise InputError(message) from None
        return built

    def size(self, grid: str) -> int:
        """The number of points to "sweep" or to "tune"."""
        return math.prod(map(len, self.grids[grid].values()))

    def swept(self, name: str) -> dict[str, dict[str, Any]]:
        """The swept keywords of each point, by label."""
        return points(name, self.grids["sweep"])

    def policy(self, label: str, point: dict[str, Any]) -> Any:
        """The policy at one point of the sweep, or the candidates for it."""
        if not self.grids["tune"]:
            return self.build(point)
        tried = points(str(label), self.grids["tune"])
        policies = {name: self.build(point | own) for name, own in tried.items()}
        try:
            return Candidates(policies, self.build(point))
        except InputError:  # a tuned keyword has no default
            return Candidates(policies)


def policy_entries(table: dict[str, Any], envs: Iterable[str], folder: Path) -> dict[str, Entry]:
    """The entry that each environment meets: the policy's table, under those of its `environments` that apply."""
    table = dict(table)
    envs = list(envs)
    overrides = schema.as_form(table.pop("environments", {}), schema.Tables)
    if overrides is None:
        raise InputError("the keywords for one environment go in a table [policies.LABEL.environments.ITS_LABEL]")
    for label, override in overrides.items():
        validation.choice("environment", label, dict.fromkeys([*map(name_of, envs), *envs]))
        for key, value in override.items():
            if key == "kind" or "sweep" in (schema.grid_kind(value), schema.grid_kind(table.get(key))):
                raise InputError(f"{key} cannot differ for {label!r}: all environments share the kind and the sweeps")

    entries: dict[tuple[str, ...], Entry] = {}
    found = {}
    for env in envs:
        # The keywords for one point of a sweep go over those for the whole sweep.
        labels = tuple(label for label in dict.fromkeys([name_of(env), env]) if label in overrides)
        if labels not in entries:
            own = {key: value for label in labels for key, value in overrides[label].items()}
            entries[labels] = Entry("policy", table | own, folder)
        found[env] = entries[labels]
    return found
