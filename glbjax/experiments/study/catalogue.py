"""What a study file can name."""

import importlib
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from glbjax import envs, families, metrics, policies, validation
from glbjax.errors import InputError
from glbjax.experiments.sweeps import keywords
from glbjax.families.base import Family
from glbjax.protocol import Environment, Metric, Policy

BUNDLED = Path(__file__).with_name("bundled")


def _kinds(namespace: ModuleType) -> dict[str, type]:
    return {name: getattr(namespace, name) for name in namespace.__all__}


KINDS = {"environment": _kinds(envs), "family": _kinds(families), "policy": _kinds(policies), "metric": _kinds(metrics)}
"""For each role, the built-in classes by name."""
_BASES = {"environment": Environment, "family": Family, "policy": Policy, "metric": Metric}


def is_wrapper(kind: type) -> bool:
    """Whether a class of environment is built around another, which it takes as `env`."""
    return "env" in keywords(kind)


def wrappers() -> list[type]:
    """The built-in wrappers, in the order in which they go around an environment whose table has their keys."""
    return [envs.Piecewise, envs.Rotating, envs.Drifting, envs.Dueling, envs.Delayed]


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
