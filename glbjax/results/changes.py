"""What stands between the results in a folder and a new run, in words that name the setting."""

import json
import reprlib
from collections.abc import Iterable, Iterator
from typing import Any

from glbjax.results.assembly import Layout, pairings_of

_KINDS = {
    "settings": "a setting",
    "environment": "a value in the environment",
    "policy": "a value in the policy, or how it is tuned,",
    "libraries": "the kind of device, or the version of glbjax or JAX,",
    "metrics": "the list of metrics, or a value in one,",
    "code": "a size or choice in the policy, the environment or a metric, or their code",
    "callback": "its code calls back into Python, so nobody can tell whether what that computes",
}
"""The kinds of input that have a digest."""
_SETTINGS = ("horizon", "seed", "tolerance", "coverage", "record_refits", "share_batch", "identify")
_OF_PAIRINGS = {"precision": "precisions", "jump": "jumped", "engine": "engines", "block_size": "block_size"}
"""The keywords whose outcome the configuration holds for each pairing, and under which key."""
_FOLLOW_THE_SIZES = ("horizon", "record", "block_size", "jump", "engine")
_LISTED = 4


def lost(old: Layout, new: Layout) -> str | None:
    """What the old results have that the new would not; None if the new run only adds to them."""
    pairings = pairings_of(new)
    for (env, policy), before in pairings_of(old).items():
        if (env, policy) not in pairings:
            labels = f"{_some(new['policies'])} on {_some(new['environments'])}"
            return f"they hold {policy!r} on {env!r}, which this run lacks: its labels are {labels}"
        for kind, meaning in _KINDS.items():
            if kind in before["inputs"] and before["inputs"][kind] != pairings[env, policy]["inputs"][kind]:
                change = _named_changes(old, new, (env, policy)) or f"{meaning} has changed"
                return f"for {policy!r} on {env!r}, {change}"
    before, after = (json.loads(layout["attributes"]["configuration"]).get("focus") for layout in (old, new))
    if before != after:
        return "; ".join(_differences("focus", before, after))
    if old["seeds"] > new["seeds"]:
        return f"they hold {old['seeds']:,} seeds, and this run has fewer"
    return None


def only_grows(old: Layout, new: Layout) -> bool:
    """Whether the new run differs by a longer horizon or more seeds, and else at most by more pairings."""
    before, after = (json.loads(layout["attributes"]["configuration"]) for layout in (old, new))
    sizes = [(before["horizon"], after["horizon"]), (old["seeds"], new["seeds"])]
    if any(now < was for was, now in sizes) or before.get("focus") != after.get("focus"):
        return False
    # The digests of a run of the same horizon have already told what differs.
    has_digests = any(pairing["inputs"] for pairing in pairings_of(old).values())
    if all(now == was for was, now in (sizes[:1] if has_digests else sizes)):
        return False
    labels = pairings_of(old).keys()
    if not labels <= pairings_of(new).keys():
        return False
    return not any(_changes(old, new, pair, _FOLLOW_THE_SIZES) for pair in labels)


def _some(labels: list[str]) -> str:
    more = " and others" if len(labels) > _LISTED else ""
    return ", ".join(map(repr, labels[:_LISTED])) + more


def _changes(old: Layout, new: Layout, labels: tuple[str, str], ignored: Iterable[str]) -> list[str]:
    """A clause for each setting of a pairing that differs, with both values."""
    before = _settings(old, labels)
    after = _settings(new, labels)
    names = [name for name in before if name in after and name not in ignored]
    return [clause for name in names for clause in _differences(name, before[name], after[name])]


def _named_changes(old: Layout, new: Layout, labels: tuple[str, str]) -> str:
    """The first few changes; empty if only code has changed."""
    follows_horizon = old["rounds"][-1] != new["rounds"][-1]
    changes = _changes(old, new, labels, ["record"] if follows_horizon else [])
    if len(changes) > _LISTED:
        changes[_LISTED:] = [f"and {len(changes) - _LISTED:,} more"]
    return "; ".join(changes)


def _settings(layout: Layout, labels: tuple[str, str]) -> dict[str, Any]:
    """What a layout records of one pairing's input, under the words that a message uses for each part."""
    env, policy = labels
    attributes = layout["attributes"]
    configuration = json.loads(attributes["configuration"])
    found = {name: configuration.get(name) for name in _SETTINGS}
    found["record"] = layout["rounds"]
    found["the environment's"] = configuration["environments"][env]
    described = configuration["policies"][policy]
    if tuning := pairings_of(layout)[labels].get("tuning"):
        found["the tuning's"] = tuning["grid"]
        found |= {f"tune_{rule}": tuning.get(rule, False) for rule in ("seeds", "keep_default", "widen")}
        found["the policy's"] = tuning["fixed"]
    elif "kind" in described:
        found["the policy's"] = described
    elif isinstance(described[env], dict):
        found["the policy's"] = described[env]
    found["the metric"] = configuration.get("metrics", {})
    found["the device"] = attributes["device"]
    versions = json.loads(attributes["versions"])
    found |= {f"the version of {library}": versions[library] for library in ("glbjax", "jax", "jaxlib")}
    for keyword, key in _OF_PAIRINGS.items():
        if key in configuration:
            found[keyword] = configuration[key][layout["environments"].index(env)][layout["policies"].index(policy)]
    return found


def _differences(name: str, old: Any, new: Any) -> Iterator[str]:
    """A clause for each entry that differs, however deep it lies."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and "sha256" not in old:
        keys = ["kind"] if old.get("kind") != new.get("kind") else dict.fromkeys([*old, *new])
        for key in keys:
            yield from _differences(f"{name} {key}", old.get(key), new.get(key))
    elif _shown(old) == _shown(new):  # long arrays are shown in part, or by their shape
        yield f"{name} has other entries"
    else:
        yield f"{name} was {_shown(old)} and is now {_shown(new)}"


def _shown(value: Any) -> str:
    if value is None:
        return "not set"
    if isinstance(value, dict) and "kind" in value:
        return str(value["kind"])
    if isinstance(value, dict) and "sha256" in value:
        return f"an array of shape {tuple(value['shape'])}"
    if isinstance(value, str):
        return repr(value)
    return reprlib.repr(value)
