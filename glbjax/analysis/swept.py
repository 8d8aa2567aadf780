"""Final regret against the values of a sweep."""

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
    groups = _settings(runs, role).groupby(f"{role}_name", sort=False)
    return {str(name): [c for c in group if group[c].nunique(dropna=False) > 1] for name, group in groups}


def swept_coordinates(runs: xr.Dataset) -> list[str]:
    return list(dict.fromkeys(c for role in _ROLES for own in varying(runs, role).values() for c in own))


def _keyword(coordinate: str) -> str:
    return coordinate.partition("_")[2]


def _text(value: Any, digits: int = 6) -> str:
    return "none" if pd.isna(value) else value if isinstance(value, str) else f"{value:.{digits}g}"


def _coordinates(runs: xr.Dataset, keywords: list[str | None]) -> list[str]:
    """The coordinates that keywords mean. None stands for one that is swept, if that leaves no choice."""
    swept, found = swept_coordinates(runs), list[str]()
    if not swept:
        raise InputError("nothing is swept in these runs; see gb.sweep")
    for keyword in keywords:
        matches = [c for c in swept if c not in found and (keyword is None or keyword in (c, _keyword(c)))]
        if not matches or len(matches) > (len(keywords) - len(found) if keyword is None else 1):
            raise InputError(f"name {len(keywords)} of the swept keywords, got {keywords}. Choose from: {swept}")
        found.append(matches[0])
    return found


def _table(runs: xr.Dataset, shown: list[str], level: float) -> pd.DataFrame:
    """The summary with the `shown` coordinates. Each role's column holds its label less those keywords."""
    table = summary(runs, level=level).reset_index(drop=True)
    places = dict(zip(_ROLES[::-1], np.divmod(table.index, runs.sizes["policy"]), strict=True))
    for role, place in places.items():
        settings, own = _settings(runs, role), varying(runs, role)
        labels = []
        for point in settings.to_dict("records"):
            name = str(point[f"{role}_name"])
            rest = ", ".join(f"{_keyword(c)}={_text(point[c])}" for c in own[name] if c not in shown)
            labels.append(f"{name}[{rest}]" if rest else name)
        table[role] = np.array(labels)[place]
        for coordinate in set(shown) & set(settings):
            table[coordinate] = settings[coordinate].to_numpy()[place]
    return table[table.seeds > 0]


def _groups(table: pd.DataFrame, shown: Sequence[str]) -> list[pd.DataFrame]:
    """The rows of each panel."""
    every = [rows for _, rows in table.groupby(["environment", "policy"][: len(shown)], sort=False)]
    if len(shown) == 1:
        return [rows for rows in every if rows[shown[0]].notna().any()]
    return [rows for rows in every if (rows[list(shown)].nunique(dropna=False) > 1).all()]


def panel_count(runs: xr.Dataset, shown: Sequence[str]) -> int:
    """The panels of `sweep` for one coordinate, or of `heatmap` for two."""
    return len(_groups(_table(runs, list(shown), 0.95), shown)) if set(shown) <= set(swept_coordinates(runs)) else 0


def _is_logarithmic(values: np.ndarray) -> bool:
    """Whether the values are spread more evenly on a logarithmic axis."""
    values = np.unique(values[~np.isnan(values)])
    if len(values) < 3 or values[0] <= 0:
        return False
    unevenness = [steps.max() / steps.min() for steps in (np.diff(np.log(values)), np.diff(values))]
    return bool(unevenness[0] < unevenness[1])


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
    names = None if table[x].dtype.kind in "iuf" else list(table[x].dropna().unique())
    table["at"] = (table[x] if names is None else table[x].map({name: i for i, name in enumerate(names)})).astype(float)
    groups, curves = _groups(table, [x]), list(table.policy.unique())
    axes = look.panels(ax, len(groups), "panel", entries=curves)
    for panel, group in zip(axes, groups, strict=True):
        lines, labels = [], []
        for label, rows in group.groupby("policy", sort=False):
            number, mark = curves.index(label), " (some fits failed)" * bool(rows.failed_fits.any())
            if len(points := rows[rows["at"].notna()].sort_values("at")):
                style = look.style(number, marked=True) | ({} if names is None else {"linestyle": "none"})
                lines += panel.plot(points["at"], points["mean"], **style)
                panel.vlines(points["at"], points.ci_low, points.ci_high, color=style["color"], linewidth=1)
                labels.append(f"{label}{mark}")
            for mean, low, high in rows.loc[rows["at"].isna(), ["mean", "ci_low", "ci_high"]].to_numpy():
                lines.append(panel.axhline(mean, **look.style(number) | {"linewidth": 1.2}))
                if np.isfinite(low):
                    panel.axhspan(low, high, color=lines[-1].get_color(), alpha=0.1, linewidth=0)
                labels.append(f"{label}{f' ({_keyword(x)}: none)' if len(points) else ''}{mark}")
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


def heatmap(runs: xr.Dataset, x: str | None = None, y: str | None = None, *, ax: Any = None) -> Any:
    """Mean final regret over two swept values, with a panel for each environment and policy that has both.

    A red frame marks the least. `x` and `y` are named as for `sweep`, and may be left out if only two are swept.
    """
    runs = whole(runs)
    if x is None and y is not None:
        y, x = _coordinates(runs, [y, x])
    else:
        x, y = _coordinates(runs, [x, y])
    if not (groups := _groups(_table(runs, [x, y], 0.95), [x, y])):
        raise InputError(f"no pairing of an environment and a policy is swept over both {x} and {y}")
    axes = look.panels(ax, len(groups), "panel")
    for panel, rows in zip(axes, groups, strict=True):
        env, policy = rows.environment.iloc[0], rows.policy.iloc[0]
        _draw_grid(panel, rows.pivot(index=y, columns=x, values="mean"), final_regret(runs))
        caption = f"mean of {look.count_of(list(rows.seeds))}{'; some fits failed' * bool(rows.failed_fits.any())}"
        look.finish(panel, f"{policy} on {env}", f"{caption}; framed: the least", _keyword(x), _keyword(y))
        panel.grid(False)
    return look.returned(axes)


def _draw_grid(ax: Any, grid: pd.DataFrame, meaning: str) -> None:
    from matplotlib.patches import Rectangle  # slow to import

    values = np.ma.masked_invalid(grid.to_numpy(float))
    wide = values.count() and values.max() > 30 * values.min() > 0
    image = ax.imshow(values, origin="lower", aspect="auto", cmap="viridis_r", norm="log" if wide else "linear")
    ax.figure.colorbar(image, ax=ax, label=meaning)
    for axis, labels in ((ax.xaxis, grid.columns), (ax.yaxis, grid.index)):
        kept = range(0, len(labels), -(-len(labels) // 10))
        axis.set_ticks(kept, [_text(labels[i], 3) for i in kept], parse_math=False)
    if max(values.shape) <= 10:
        for (i, j), value in np.ma.ndenumerate(values):
            colour = "white" if image.norm(value) > 0.5 else "black"
            text = f"{value:,.0f}" if 100 <= value < 1e5 else f"{value:.3g}"
            ax.text(j, i, text, ha="center", va="center", fontsize="small", color=colour)
    if values.count():
        row, column = map(int, np.unravel_index(values.argmin(), values.shape))
        ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, color="#D55E00", linewidth=2.5))
