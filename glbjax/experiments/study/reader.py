"""Reads a study file into the arguments of an experiment."""

import re
import tomllib
from pathlib import Path
from typing import Any

import numpy as np

from glbjax import validation
from glbjax.errors import InputError, suggestion
from glbjax.experiments.grid import check_pairings
from glbjax.experiments.study import schema
from glbjax.experiments.study.entries import Entry, bundled_studies, policy_entries
from glbjax.experiments.study.schema import within

SIZE_LIMIT = 10_000_000
"""The most bytes in a study file. Large arrays belong in .npy files."""


def find(study: str) -> Path:
    """The file of that name if there is one, else the bundled study."""
    path = Path(study).expanduser()
    if path.is_file():
        return path
    bundled = bundled_studies()
    if study not in bundled:
        raise InputError(f"{study!r} is neither a file nor a bundled study. {suggestion(study, bundled)}")
    return bundled[study]


def parse(path: Path) -> schema.Study:
    """The file's content, with its shape checked. It builds nothing, and imports none of the user's code."""
    if path.stat().st_size > SIZE_LIMIT:
        raise InputError(f'a study file may hold {SIZE_LIMIT:,} bytes; give large arrays as {{ file = "arms.npy" }}')
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8 text, which TOML requires; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"this is not valid TOML: {error}{_quoted_line(text, error)}") from None
    except ValueError:  # Python's own limit on the digits of an integer
        raise InputError("a whole number in this file has thousands of digits, which is too many to read") from None
    except RecursionError:
        raise InputError("the arrays or tables in this file are nested too deeply to read") from None
    return schema.as_study(document)


def _quoted_line(text: str, error: tomllib.TOMLDecodeError) -> str:
    """A sentence with the line that the error names, in which an invisible character shows; empty if it names none."""
    found = re.search(r"\(at line (\d+),", str(error))
    if found is None:
        return ""
    line = text.split("\n")[int(found[1]) - 1]
    return f". That line starts {line[:100]!r}"


def read(path: Path, **overrides: Any) -> dict[str, Any]:
    """The keywords for an `Experiment`. Overrides that are None leave the file's values."""
    with within(path):
        study = parse(path)
        folder = path.parent
        arguments = study.settings
        # Any table but these names a file.
        tables = ("block_size", "focus", "identify")
        arguments |= {key: schema.plain(value, folder) for key, value in arguments.items() if key not in tables}
        arguments |= {key: value for key, value in overrides.items() if value is not None}
        arguments["env"] = _environments(study.environments, folder)
        arguments["policy"] = _policies(study.policies, list(arguments["env"]), folder)
        if study.metrics:
            arguments["metrics"] = _metrics(study.metrics, folder)
        for key in ("horizon", "seeds"):
            if key not in arguments:
                raise InputError(f"{key} is missing; put it at the top of the file, or pass --{key}")
        if overrides.get("horizon") is not None and "record" in arguments:
            rounds = validation.array("record", arguments["record"], ("entry",))
            arguments["record"] = np.minimum(rounds, arguments["horizon"])
    return arguments


def _add(built: dict[str, Any], label: str, value: Any) -> None:
    if label in built:
        raise InputError(f"the label {label!r} is given twice, once as a point of a sweep")
    built[label] = value


def _environments(tables: schema.Tables, folder: Path) -> dict[str, Any]:
    """The environments by label, with one for each point of a sweep."""
    built: dict[str, Any] = {}
    for name, table in tables.items():
        with within(f"[environments.{name}]"):
            entry = Entry("environment", table, folder)
            swept = entry.swept(name)
            check_pairings(len(built) + len(swept))
            for label, point in swept.items():
                _add(built, label, entry.build(point))
    return built


def _policies(tables: schema.Tables, envs: list[str], folder: Path) -> dict[str, Any]:
    """The policies by label. One that differs between the environments is a mapping from their labels."""
    built: dict[str, Any] = {}
    pairings = 0
    for name, table in tables.items():
        with within(f"[policies.{name}]"):
            entries = policy_entries(table, envs, folder)
            swept = entries[envs[0]].swept(name)
            pairings += len(swept) * sum(entry.size("tune") for entry in entries.values())
            check_pairings(pairings)
            for label, point in swept.items():
                versions = {entry: entry.policy(label, point) for entry in dict.fromkeys(entries.values())}
                by_environment = {env: versions[entry] for env, entry in entries.items()}
                if len(versions) > 1:
                    _add(built, label, by_environment)
                else:
                    _add(built, label, by_environment[envs[0]])
    return built


def _metrics(tables: schema.Tables, folder: Path) -> dict[str, Any]:
    """The metrics by name."""
    built = {}
    for name, table in tables.items():
        with within(f"[metrics.{name}]"):
            built[name] = Entry("metric", table, folder).build({})
    return built
