"""Fills in what earlier releases did not write, so that every reader can take the present form."""

import json
from typing import Any


def layout(stored: dict[str, Any]) -> dict[str, Any]:
    """That of a manifest. The first release had no metrics, and did not say which of their values is best."""
    metrics = {name: {"best": None} | metric for name, metric in stored.get("metrics", {}).items()}
    return stored | {"metrics": metrics}


def saved_layout(manifest: dict[str, Any]) -> Any:
    """As much of a layout as the manifest of `save` tells."""
    configuration = manifest["configuration"]
    envs, policies = list(configuration["environments"]), list(configuration["policies"])
    return {
        "environments": envs,
        "policies": policies,
        "pairings": [[{"inputs": {}} for _ in policies] for _ in envs],
        "seeds": configuration["seeds"],
        "rounds": [configuration["horizon"]],
        "attributes": {"device": manifest["device"]}
        | {key: json.dumps(manifest[key]) for key in ("configuration", "versions")},
    }


def tuning(choice: dict[str, Any]) -> dict[str, Any]:
    """The record of a tuned pairing. In the first release every point had the same seeds, and no default was kept."""
    points = [{"seeds": choice["seeds"], "chosen": one["values"] == choice["chosen"]} | one for one in choice["points"]]
    return {"kept_default": False} | choice | {"points": points}
