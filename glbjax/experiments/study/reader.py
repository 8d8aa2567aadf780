"""Reads a study file into the arguments of an experiment."""

import tomllib
from pathlib import Path
from typing import Any

import numpy as np

from glbjax import validation
from glbjax.errors import InputError
from glbjax.experiments.experiment import check_pairings
from glbjax.experiments.study import values
from glbjax.experiments.study.catalogue import bundled_studies
from glbjax.experiments.study.entries import SETTINGS, Entry, policy_entries
from glbjax.experiments.study.values import within

SIZE_LIMIT = 10_000_000
"""The most bytes in a study file. Large arrays belong in .npy files."""

_KEYS = (*SETTINGS, "description", "environments", "policies")


def find(study: str) -> Path:
    """The file of that name if there is one, else the bundled study."""
    path, bundled = Path(study).expanduser(), bundled_studies()
    if path.is_file():
        return path
    if study not in bundled:
        raise InputError(f"{study!r} is neither a file nor a bundled study. {validation.suggestion(study, bundled)}")
    return bundled[study]


def parse(path: Path) -> dict[str, Any]:
    if path.stat().st_size > SIZE_LIMIT:
        raise InputError(f'a study file may hold {SIZE_LIMIT:,} bytes; give large arrays as {{ file = "arms.npy" }}')
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8 text, which TOML requires; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"this is not valid TOML: {error}") from None


def read(path: Path, **overrides: Any) -> dict[str, Any]:
    """The keywords for an `Experiment`. Overrides that are None leave the file's values."""
    with within(path):
        table = parse(path)
        for key in table:
            validation.choice("key", key, _KEYS)
        arguments = {key: values.plain(table[key], path.parent) for key in SETTINGS if key in table}
        arguments |= {key: value for key, value in overrides.items() if value is not None}
        arguments["env"] = _environments(_section(table, "environments", "environment"), path.parent)
        arguments["policy"] = _policies(_section(table, "policies", "policy"), list(arguments["env"]), path.parent)
        for key in ("horizon", "seeds"):
            if key not in arguments:
                raise InputError(f"{key} is missing; put it at the top of the file, or pass --{key}")
        if overrides.get("horizon") is not None and "record" in arguments:
            rounds = validation.array("record", arguments["record"], ("entry",))
            arguments["record"] = np.minimum(rounds, arguments["horizon"])
    return arguments


def _section(table: dict[str, Any], name: str, role: str) -> dict[str, Any]:
    entries = table.get(name)
    if not isinstance(entries, dict) or not entries or not all(isinstance(entry, dict) for entry in entries.values()):
        raise InputError(f'each {role} needs a table of its own, [{name}.LABEL], that starts with kind = "..."')
    return entries


def _add(built: dict[str, Any], label: str, value: Any) -> None:
    if label in built:
        raise InputError(f"the label {label!r} is given twice, once as a point of a sweep")
    built[label] = value


def _environments(tables: dict[str, Any], folder: Path) -> dict[str, Any]:
    built: dict[str, Any] = {}
    for name, table in tables.items():
        with within(f"[environments.{name}]"):
            entry = Entry("environment", table, folder)
            swept = entry.swept(name)
            check_pairings(len(built) + len(swept))
            for label, point in swept.items():
                _add(built, label, entry.build(point))
    return built


def _policies(tables: dict[str, Any], envs: list[str], folder: Path) -> dict[str, Any]:
    built: dict[str, Any] = {}
    pairings = 0
    for name, table in tables.items():
        with within(f"[policies.{name}]"):
            entries = policy_entries(table, envs, folder)
            swept = entries[envs[0]].swept(name)
            check_pairings(pairings := pairings + len(swept) * sum(entry.size("tune") for entry in entries.values()))
            for label, point in swept.items():
                versions = {entry: entry.policy(label, point) for entry in dict.fromkeys(entries.values())}
                own = {env: versions[entry] for env, entry in entries.items()}
                _add(built, label, own if len(versions) > 1 else own[envs[0]])
    return built
