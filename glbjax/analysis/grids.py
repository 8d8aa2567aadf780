"""The points of the sweeps in a Dataset, arranged for a figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from glbjax.analysis import notation
from glbjax.analysis.statistics import summary
from glbjax.errors import InputError

_ROLES = ("policy", "environment")


def _settings(runs: xr.Dataset, role: str) -> pd.DataFrame:
    """A row for each label: the coordinates of its role, with NaN where a keyword is absent."""
    names = [str(name) for name in runs.coords if str(name).startswith(f"{role}_")]
    columns = {name: np.broadcast_to(runs[name].values, runs.sizes[role]) for name in names}
    return pd.DataFrame({f"{role}_name": runs[role].values} | columns).replace("", np.nan)


def varying(runs: xr.Dataset, role: str) -> dict[str, list[str]]:
    """For each name, the coordinates that differ between its points."""
    found = {}
    for name, points in _settings(runs, role).groupby(f"{role}_name", sort=False):
        found[str(name)] = [coordinate for coordinate in points if points[coordinate].nunique(dropna=False) > 1]
    return found


def swept_coordinates(runs: xr.Dataset) -> list[str]:
    """The coordinates that some sweep varies, such as "policy_scale"."""
    found = []
    for role in _ROLES:
        for coordinates in varying(runs, role).values():
            found += coordinates
    return list(dict.fromkeys(found))


def keyword_of(coordinate: str) -> str:
    """The coordinate's name without its role."""
    return coordinate.partition("_")[2]


def symbol_of(coordinate: str) -> str:
    """How a figure names the coordinate."""
    return notation.symbol(keyword_of(coordinate))


def value_text(value: Any, digits: int = 6) -> str:
    if pd.isna(value):
        return "none"
    if isinstance(value, str):
        return value
    return f"{value:.{digits}g}"


def named_coordinates(runs: xr.Dataset, keywords: list[str | None]) -> list[str]:
    """The coordinates that keywords mean. None stands for one that is swept, if that leaves no choice."""
    swept = swept_coordinates(runs)
    if not swept:
        raise InputError("nothing is swept in these runs; see gb.sweep")
    found: list[str] = []
    for keyword in keywords:
        matches = [coordinate for coordinate in swept if coordinate not in found]
        if keyword is None:
            most_matches = len(keywords) - len(found)
        else:
            matches = [coordinate for coordinate in matches if keyword in (coordinate, keyword_of(coordinate))]
            most_matches = 1
        if not 1 <= len(matches) <= most_matches:
            raise InputError(f"name {len(keywords)} of the swept keywords, got {keywords}. Choose from: {swept}")
        found.append(matches[0])
    return found


def points(runs: xr.Dataset, shown: list[str], level: float) -> pd.DataFrame:
    """The summary with the `shown` coordinates.

    Each role's column holds its label less those keywords, and the column `label` the policy's whole label.
    """
    table = summary(runs, level=level).reset_index().rename(columns={"policy": "label"})
    environments, policies = np.divmod(table.index, runs.sizes["policy"])
    for role, place in (("environment", environments), ("policy", policies)):
        settings = _settings(runs, role)
        swept = varying(runs, role)
        labels = []
        for point in settings.to_dict("records"):
            name = str(point[f"{role}_name"])
            hidden = [coordinate for coordinate in swept[name] if coordinate not in shown]
            rest = ", ".join(f"{keyword_of(coordinate)}={value_text(point[coordinate])}" for coordinate in hidden)
            labels.append(f"{name}[{rest}]" if rest else name)
        table[role] = np.array(labels)[place]
        for coordinate in set(shown) & set(settings):
            table[coordinate] = settings[coordinate].to_numpy()[place]
    return table[table.seeds > 0]


def panel_rows(table: pd.DataFrame, shown: Sequence[str]) -> list[pd.DataFrame]:
    """The rows of each panel."""
    if len(shown) == 1:
        groups = table.groupby("environment", sort=False)
        return [rows for _, rows in groups if rows[shown[0]].notna().any()]
    groups = table.groupby(["environment", "policy"], sort=False)
    return [rows for _, rows in groups if (rows[list(shown)].nunique(dropna=False) > 1).all()]


def panel_count(runs: xr.Dataset, shown: Sequence[str]) -> int:
    """The panels of `sweep` for one coordinate, or of `heatmap` for two."""
    if not set(shown) <= set(swept_coordinates(runs)):
        return 0
    return len(panel_rows(points(runs, list(shown), 0.95), shown))
