"""How the runs were made, in the words of a paper's section on methods."""

import json
from typing import Any

import pandas as pd
import xarray as xr

from glbjax.analysis import notation
from glbjax.analysis.statistics import played
from glbjax.analysis.tuned import tunings

_LONGEST_LIST = 6


def _value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return notation.signed(f"{value:.6g}")
    if isinstance(value, dict) and "kind" in value:
        return described(value)
    if isinstance(value, dict) and "shape" in value:
        return f"an array of shape {tuple(value['shape'])}"
    if isinstance(value, list):
        if len(value) > _LONGEST_LIST or any(isinstance(entry, list) for entry in value):
            return f"{len(value):,} given"
        return f"({', '.join(map(_value, value))})"
    return str(value)


def _settings(values: dict[str, Any]) -> str:
    """The keywords that have a value, in the field's notation."""
    given = {key: value for key, value in values.items() if value is not None and key != "kind"}
    return notation.joined([notation.Term(key, _value(value)) for key, value in given.items()])


def described(thing: Any) -> str:
    """An environment, a policy or a metric, from its entry in the configuration."""
    if not isinstance(thing, dict) or "kind" not in thing:
        return str(thing)
    if settings := _settings(thing):
        return f"{thing['kind']} ({settings})"
    return str(thing["kind"])


def policies(runs: xr.Dataset) -> pd.DataFrame:
    """For each policy, whether it was tuned or has its proof's width, and its settings.

    It has one row if that is the same everywhere, and else one for each environment.
    """
    configuration = notation.configuration(runs)
    chosen = {(choice["environment"], choice["policy"]): choice for choice in tunings(runs)}
    names = notation.environment_names(runs)
    there = played(runs)
    rows = []
    for place, policy in enumerate(map(str, runs.policy.values)):
        entry = configuration.get("policies", {}).get(policy, {})
        own = {}
        for environment in map(str, runs.environment.values[there[:, place].any(axis=1)]):
            exploration = _exploration(configuration, environment, policy, chosen.get((environment, policy)))
            own[names[environment]] = (exploration, described(entry if "kind" in entry else entry.get(environment, "")))
        if len(set(own.values())) == 1 and len(own) == len(names):
            own = {"all": next(iter(own.values()))}
        rows += [(notation.readable(policy), where, *texts) for where, texts in own.items()]
    table = pd.DataFrame(rows, columns=["policy", "environment", "exploration", "settings"])
    if (table.environment == "all").all():
        return table.drop(columns="environment")
    return table


def _exploration(configuration: dict[str, Any], environment: str, policy: str, tuning: dict[str, Any] | None) -> str:
    if tuning is not None and tuning["kept_default"]:
        return f"its default; on {tuning['seeds']:,} other seeds, no point of the grid was clearly better"
    if tuning is not None:
        return f"tuned on {tuning['seeds']:,} other seeds: {_settings(tuning['chosen'])}"
    try:
        row = list(configuration["environments"]).index(environment)
        is_proven = configuration["proven_widths"][row][list(configuration["policies"]).index(policy)]
    except (KeyError, ValueError):  # the results are older than this record, or were relabelled
        is_proven = False
    return "its proof's width" if is_proven else "as given; not tuned in this run"


def environments(runs: xr.Dataset) -> dict[str, str]:
    """By short name, what each is."""
    recorded = notation.configuration(runs).get("environments", {})
    return {name: described(recorded.get(label, "")) for label, name in notation.environment_names(runs).items()}


def metrics(runs: xr.Dataset) -> dict[str, str]:
    return {name: described(metric) for name, metric in notation.configuration(runs).get("metrics", {}).items()}


def setting(runs: xr.Dataset) -> dict[str, str]:
    """What it takes to repeat the run."""
    configuration = notation.configuration(runs)
    versions = json.loads(runs.attrs["versions"])
    engines = {engine for row in configuration.get("engines", []) for engine in row}
    found = {
        "root seed": configuration.get("seed"),
        "precision": configuration.get("precision"),
        "tolerance": configuration.get("tolerance"),
        "engine": " and ".join(sorted(engines - {None})) or None,
        "device": runs.attrs["device"],
        "versions": ", ".join(f"{library} {version}" for library, version in versions.items()),
    }
    return {name: str(value) for name, value in found.items() if value is not None}
