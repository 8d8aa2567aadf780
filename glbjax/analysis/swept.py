"""Final regret against the values of a sweep."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from glbjax.analysis import look
from glbjax.analysis.outcomes import final_regret
from glbjax.analysis.statistics import summary, whole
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


def _keyword(coordinate: str) -> str:
    """The coordinate's name without its role."""
    return coordinate.partition("_")[2]


def _text(value: Any, digits: int = 6) -> str:
    if pd.isna(value):
        return "none"
    if isinstance(value, str):
        return value
    return f"{value:.{digits}g}"


def _coordinates(runs: xr.Dataset, keywords: list[str | None]) -> list[str]:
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
            matches = [coordinate for coordinate in matches if keyword in (coordinate, _keyword(coordinate))]
            most_matches = 1
        if not 1 <= len(matches) <= most_matches:
            raise InputError(f"name {len(keywords)} of the swept keywords, got {keywords}. Choose from: {swept}")
        found.append(matches[0])
    return found


def _table(runs: xr.Dataset, shown: list[str], level: float) -> pd.DataFrame:
    """The summary with the `shown` coordinates. Each role's column holds its label less those keywords."""
    table = summary(runs, level=level).reset_index(drop=True)
    environments, policies = np.divmod(table.index, runs.sizes["policy"])
    for role, place in (("environment", environments), ("policy", policies)):
        settings = _settings(runs, role)
        swept = varying(runs, role)
        labels = []
        for point in settings.to_dict("records"):
            name = str(point[f"{role}_name"])
            hidden = [coordinate for coordinate in swept[name] if coordinate not in shown]
            rest = ", ".join(f"{_keyword(coordinate)}={_text(point[coordinate])}" for coordinate in hidden)
            labels.append(f"{name}[{rest}]" if rest else name)
        table[role] = np.array(labels)[place]
        for coordinate in set(shown) & set(settings):
            table[coordinate] = settings[coordinate].to_numpy()[place]
    return table[table.seeds > 0]


def _groups(table: pd.DataFrame, shown: Sequence[str]) -> list[pd.DataFrame]:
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
    return len(_groups(_table(runs, list(shown), 0.95), shown))


def _is_logarithmic(values: np.ndarray) -> bool:
    """Whether the values are spread more evenly on a logarithmic axis."""
    values = np.unique(values[~np.isnan(values)])
    if len(values) < 3 or values[0] <= 0:
        return False
    steps = np.diff(values)
    log_steps = np.diff(np.log(values))
    return bool(log_steps.max() / log_steps.min() < steps.max() / steps.min())


def sweep(runs: xr.Dataset, keyword: str | None = None, *, ax: Any = None, level: float = 0.95) -> Any:
    """Mean final regret against a swept value, with a curve for each policy and a panel for each environment.

    A policy that lacks the keyword is a level line.

    Args:
        runs: The Dataset of `gb.simulate`, or a selection from it.
        keyword: A policy's or an environment's keyword, such as "scale", or its coordinate, "policy_scale". It may be
            left out if only one is swept.
        ax: The axes to draw in, one for each panel; by default those of a new figure.
        level: The confidence level of the bars.

    Returns:
        The axes, or an array of them.
    """
    runs = whole(runs)
    (x,) = _coordinates(runs, [keyword])
    table = _table(runs, [x], level)
    # The column "at" is each point's place on the horizontal axis. Values that are not numbers are put at 0, 1, 2...
    if table[x].dtype.kind in "iuf":
        names = None
        table["at"] = table[x].astype(float)
    else:
        names = list(table[x].dropna().unique())
        table["at"] = table[x].map({name: i for i, name in enumerate(names)}).astype(float)
    groups = _groups(table, [x])
    policies = list(table.policy.unique())
    axes = look.panels(ax, len(groups), "panel", entries=policies)
    for panel, group in zip(axes, groups, strict=True):
        lines = []
        labels = []
        for policy, rows in group.groupby("policy", sort=False):
            for line, label in _draw_policy(panel, rows, policies.index(policy), _keyword(x), joined=names is None):
                lines.append(line)
                labels.append(label)
        if names is not None:
            look.name_ticks(panel.xaxis, names)
            panel.set_xlim(-0.5, len(names) - 0.5)
        elif _is_logarithmic(group["at"].to_numpy()):
            look.log_axis(panel, "x", group["at"].dropna().unique())
        if group["mean"].max() > 30 * group["mean"].min() > 0:
            panel.set_yscale("log")
        look.add_legend(panel, lines, labels)
        caption = f"mean of {look.count_of(list(group.seeds))}; bars: {100 * level:g}% confidence interval"
        look.finish(panel, group.environment.iloc[0], caption, _keyword(x), final_regret(runs))
    return look.returned(axes)


def _draw_policy(ax: Any, rows: pd.DataFrame, number: int, keyword: str, joined: bool) -> list[tuple[Any, str]]:
    """Draws one policy's points in the style `number`, and returns each line with its entry in the legend."""
    policy = rows.policy.iloc[0]
    caution = " (some fits failed)" if rows.failed_fits.any() else ""
    drawn = []
    points = rows[rows["at"].notna()].sort_values("at")
    if len(points):
        style = look.style(number, marked=True)
        if not joined:
            style["linestyle"] = "none"
        (line,) = ax.plot(points["at"], points["mean"], **style)
        ax.vlines(points["at"], points.ci_low, points.ci_high, color=style["color"], linewidth=1)
        drawn.append((line, f"{policy}{caution}"))

    level_label = f"{policy} ({keyword}: none)" if len(points) else policy
    for mean, low, high in rows.loc[rows["at"].isna(), ["mean", "ci_low", "ci_high"]].to_numpy():
        line = ax.axhline(mean, **look.style(number) | {"linewidth": 1.2})
        if np.isfinite(low):
            ax.axhspan(low, high, color=line.get_color(), alpha=0.1, linewidth=0)
        drawn.append((line, f"{level_label}{caution}"))
    return drawn


def heatmap(runs: xr.Dataset, x: str | None = None, y: str | None = None, *, ax: Any = None) -> Any:
    """Mean final regret over two swept values, with a panel for each environment and policy that has both.

    A red frame marks the least. `x` and `y` are named as for `sweep`, and may be left out if only two are swept.
    """
    runs = whole(runs)
    if x is None and y is not None:
        y, x = _coordinates(runs, [y, x])
    else:
        x, y = _coordinates(runs, [x, y])
    groups = _groups(_table(runs, [x, y], 0.95), [x, y])
    if not groups:
        raise InputError(f"no pairing of an environment and a policy is swept over both {x} and {y}")
    axes = look.panels(ax, len(groups), "panel")
    for panel, rows in zip(axes, groups, strict=True):
        _draw_grid(panel, rows.pivot(index=y, columns=x, values="mean"), final_regret(runs))
        title = f"{rows.policy.iloc[0]} on {rows.environment.iloc[0]}"
        caption = f"mean of {look.count_of(list(rows.seeds))}"
        if rows.failed_fits.any():
            caption += "; some fits failed"
        look.finish(panel, title, f"{caption}; framed: the least", _keyword(x), _keyword(y))
        panel.grid(False)
    return look.returned(axes)


def _draw_grid(ax: Any, grid: pd.DataFrame, meaning: str) -> None:
    from matplotlib.patches import Rectangle  # slow to import

    values = np.ma.masked_invalid(grid.to_numpy(float))
    wide = values.count() and values.max() > 30 * values.min() > 0
    image = ax.imshow(values, origin="lower", aspect="auto", cmap="viridis_r", norm="log" if wide else "linear")
    ax.figure.colorbar(image, ax=ax, label=meaning)
    for axis, labels in ((ax.xaxis, grid.columns), (ax.yaxis, grid.index)):
        kept = range(0, len(labels), math.ceil(len(labels) / 10))
        axis.set_ticks(kept, [_text(labels[i], 3) for i in kept], parse_math=False)
    if max(values.shape) <= 10:
        for (i, j), value in np.ma.ndenumerate(values):
            colour = "white" if image.norm(value) > 0.5 else "black"
            text = f"{value:,.0f}" if 100 <= value < 1e5 else f"{value:.3g}"
            ax.text(j, i, text, ha="center", va="center", fontsize="small", color=colour)
    if values.count():
        row, column = map(int, np.unravel_index(values.argmin(), values.shape))
        ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, color="#D55E00", linewidth=2.5))
