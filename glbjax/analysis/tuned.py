"""What a study's tuning chose."""

import json
from typing import Any

import pandas as pd
import xarray as xr

from glbjax.analysis import notation
from glbjax.analysis.statistics import whole
from glbjax.errors import InputError
from glbjax.metrics.standard import PAIRING
from glbjax.results import upgrade


def tunings(runs: xr.Dataset) -> list[dict[str, Any]]:
    """The record of each tuned pairing that the runs still hold."""
    envs = set(runs.environment.values)
    policies = set(runs.policy.values)
    every = map(upgrade.tuning, json.loads(runs.attrs.get("tuning", "[]")))
    return [choice for choice in every if choice["environment"] in envs and choice["policy"] in policies]


def tuned(runs: xr.Dataset) -> pd.DataFrame:
    """The values that a study's tuning chose, with a row for each environment and tuned policy.

    Args:
        runs: The results of a study file with a `tune` grid, as `gb.load` gives them, or a selection from them.

    Returns:
        A column for each tuned keyword, which is NaN where a policy did not tune it, or kept a default of None.
        Then `kept_default`, and `at_edge`, which says whether a value lies at the edge of its grid.
    """
    runs = whole(runs)
    if "tuning" not in runs.attrs:
        raise InputError(
            "these runs hold no record of tuning, which comes from a study file's { tune = [...] }. For the values "
            "that gb.tune chooses, pass it return_table=True and take the rows that are `chosen`"
        )
    study = notation.configuration(runs)
    for label in [*runs.environment.values, *runs.policy.values]:
        if label not in study["environments"] and label not in study["policies"]:
            raise InputError(
                f"the record of tuning has the study's own labels, and not {str(label)!r}; rename afterwards"
            )
    choices = tunings(runs)
    if not choices:
        raise InputError("none of the selected policies was tuned")
    labels = [(choice["environment"], choice["policy"]) for choice in choices]
    index = pd.MultiIndex.from_tuples(labels, names=PAIRING)
    table = pd.DataFrame([choice["chosen"] for choice in choices], index)
    table["kept_default"] = [choice["kept_default"] for choice in choices]
    table["at_edge"] = [bool(choice["edges"]) for choice in choices]
    return table
