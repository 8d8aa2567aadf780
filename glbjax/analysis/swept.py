"""Figures of the final regret against one or two swept values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colors
from matplotlib.patches import Rectangle

from glbjax.analysis import notation
from glbjax.analysis.drawing import styles, ticks
from glbjax.analysis.drawing.group import Words, top_row
from glbjax.analysis.drawing.lettering import Lettering
from glbjax.analysis.drawing.sheet import Sheet
from glbjax.analysis.statistics import summary, whole
from glbjax.errors import InputError
from glbjax.keywords import with_keywords_of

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


def _is_logarithmic(values: np.ndarray) -> bool:
    """Whether the values are spread more evenly on a logarithmic axis."""
    values = np.unique(values[~np.isnan(values)])
    if len(values) < 3 or values[0] <= 0:
        return False
    steps = np.diff(values)
    log_steps = np.diff(np.log(values))
    return bool(log_steps.max() / log_steps.min() < steps.max() / steps.min())


@with_keywords_of(Sheet)
def sweep(runs: xr.Dataset, keyword: str | None = None, *, level: float = 0.95, **layout: Any) -> Any:
    """Mean final regret against a swept value, with a curve for each policy and a panel for each environment.

    A policy that lacks the keyword is a horizontal line. A line joins the points of a sweep, so `styles` goes by the
    sweep's name.

    Args:
        keyword: A policy's or an environment's keyword, such as "scale", or its coordinate, "policy_scale". It may be
            left out if only one is swept.
        level: The confidence level of the bars.
    """
    sheet = Sheet(**layout)
    runs = whole(runs)
    (x,) = named_coordinates(runs, [keyword])
    table = points(runs, [x], level)
    # The column "at" is each point's place on the horizontal axis. Values that are not numbers are put at 0, 1, 2...
    names = []
    if table[x].dtype.kind in "iuf":
        table["at"] = table[x].astype(float)
    else:
        names = list(table[x].dropna().unique())
        table["at"] = table[x].map({name: i for i, name in enumerate(names)}).astype(float)
    groups = panel_rows(table, [x])
    shown = pd.concat(groups)
    labels = notation.study_labels(runs, "policy")
    chosen = sheet.styles([*labels, *shown.policy])
    numbers = _style_numbers(labels, keyword_of(x))
    failing = set(shown.policy[shown.failed_fits > 0])
    entries = {}
    panels = sheet.open(notation.environment_titles(runs, [group.environment.iloc[0] for group in groups]), "panel")
    for panel, group in zip(panels, groups, strict=True):
        for policy, rows in group.groupby("policy", sort=False):
            remark = " (some fits failed)" if policy in failing else ""
            own = chosen.keywords(str(policy))
            lines = _draw_policy(sheet, panel, rows, numbers[rows.label.iloc[0]], own, joined=not names)
            entries[policy, "points"] = (lines[0], chosen.name(str(policy), remark))
            if len(lines) > 1:
                entries[policy, "level"] = (lines[1], chosen.name(str(policy), f"{remark} ({symbol_of(x)}: none)"))
        if names:
            panel.set_xlim(-0.5, len(names) - 0.5)
        elif _is_logarithmic(shown["at"].to_numpy()):
            ticks.log_widths(panel, shown["at"].dropna().unique())
    words = Words(
        x=symbol_of(x),
        y=notation.final_regret(runs),
        note=f"mean of {notation.count_of(list(shown.seeds))}; bars: {100 * level:g}% confidence interval",
        entries=list(entries.values()),
        columns=names,
    )
    return sheet.finish(words, scale=_scale_for_wide_regrets)


def _scale_for_wide_regrets(panels: list[Any]) -> None:
    if any(ticks.is_wide([height for line in panel.lines for height in line.get_ydata()]) for panel in panels):
        ticks.log_heights(panels)


def _style_numbers(labels: list[str], keyword: str) -> dict[str, int]:
    """For each policy's label, the style of the study's first point that differs from it in the keyword alone."""
    first: dict[tuple[notation.Term, ...], int] = {}
    numbers = {}
    for number, label in enumerate(labels):
        curve = tuple(term for term in notation.terms(label) if term.keyword != keyword)
        numbers[label] = first.setdefault(curve, number)
    return numbers


def _draw_policy(
    sheet: Sheet, panel: Any, rows: pd.DataFrame, number: int, chosen: dict[str, Any], joined: bool
) -> list[Any]:
    """Draws one policy's points, and a level line for each that lacks the keyword. Returns the lines."""
    lines = []
    points = rows[rows["at"].notna()].sort_values("at")
    if len(points):
        look = styles.marked(number) | sheet.stroke() | chosen
        if not joined:
            look["linestyle"] = "none"
        lines += panel.plot(points["at"], points["mean"], **look)
        panel.vlines(points["at"], points.ci_low, points.ci_high, color=look["color"], linewidth=1)
    for mean, low, high in rows.loc[rows["at"].isna(), ["mean", "ci_low", "ci_high"]].to_numpy():
        look = styles.curve(number) | sheet.stroke(0.7) | chosen
        lines.append(panel.axhline(mean, **look))
        if np.isfinite(low):
            panel.axhspan(low, high, color=look["color"], alpha=0.1, linewidth=0)
    return lines


_MOST_NAMED = 10
"""The most values that are named along an axis. A larger grid has no numbers in its cells either."""


@with_keywords_of(Sheet)
def heatmap(runs: xr.Dataset, x: str | None = None, y: str | None = None, **layout: Any) -> Any:
    """Mean final regret over two swept values, with a panel for each environment and policy that has both.

    A red frame marks the least regret over the policy's settings, in each environment.

    Args:
        x: The swept keyword on the horizontal axis, such as "scale", or its coordinate, "policy_scale". It may be left
            out if only two keywords are swept.
        y: The same for the vertical axis.
        legend: Whether to add the colour bar.
        styles: It has no effect, since this plot has no lines.
    """
    sheet = Sheet(**layout)
    runs = whole(runs)
    if x is None and y is not None:
        y, x = named_coordinates(runs, [y, x])
    else:
        x, y = named_coordinates(runs, [x, y])
    groups = panel_rows(points(runs, [x, y], 0.95), [x, y])
    if not groups:
        raise InputError(f"no pairing of an environment and a policy is swept over both {x} and {y}")
    shown = pd.concat(groups)
    norm = colors.LogNorm() if ticks.is_wide(shown["mean"]) else colors.Normalize()
    norm.autoscale(np.ma.masked_invalid(shown["mean"].to_numpy(float)))
    panels = sheet.open(_titles(runs, groups), "panel")
    for panel, rows in zip(panels, groups, strict=True):
        _draw_grid(panel, rows.pivot(index=y, columns=x, values="mean"), norm, sheet)
    if sheet.has_legend:
        _add_colour_bar(top_row(panels)[-1], sheet.lettering)

    meaning = f"{notation.final_regret(runs)}, mean of {notation.count_of(list(shown.seeds))}"
    if shown.failed_fits.any():
        meaning += "; some fits failed"
    if settings := [symbol_of(name) for name in (x, y) if is_setting(name)]:
        meaning += f"; framed: the best {' and '.join(settings)}"
    words = Words(symbol_of(x), symbol_of(y), meaning)
    returned = sheet.finish(words, grid=False)
    for panel in panels:
        _write_cells(panel, sheet.lettering)
    return returned


def is_setting(coordinate: str) -> bool:
    """Whether a coordinate is the policy's to choose. Regret in an easier environment is no merit."""
    return coordinate.startswith("policy_")


def _titles(runs: xr.Dataset, groups: list[pd.DataFrame]) -> list[tuple[str, str]]:
    policies = [rows.policy.iloc[0] for rows in groups]
    environments = [rows.environment.iloc[0] for rows in groups]
    of_environments = notation.differing(environments)
    if len(groups) == 1 and len(notation.study_labels(runs, "environment")) > runs.sizes["environment"] == 1:
        of_environments = notation.environment_terms(runs, [str(runs.environment.values[0])])
    titles = []
    for policy, environment, own_policy, own_environment in zip(
        policies, environments, notation.differing(policies), of_environments, strict=True
    ):
        title = notation.joined(own_policy + own_environment) or notation.readable(policy)
        titles.append((policy if len(set(environments)) == 1 else environment, title))
    return titles


def _draw_grid(panel: Any, grid: pd.DataFrame, norm: colors.Normalize, sheet: Sheet) -> None:
    panel.imshow(np.ma.masked_invalid(grid.to_numpy(float)), origin="lower", aspect="auto", cmap="viridis_r", norm=norm)
    panel.grid(False)
    for axis, values in ((panel.xaxis, grid.columns), (panel.yaxis, grid.index)):
        names = [notation.signed(value_text(value, 3)) for value in values]
        ticks.name(axis, names, sheet.lettering, step=math.ceil(len(names) / _MOST_NAMED))
    for row, column in _best_cells(grid):
        corner = (column - 0.5, row - 0.5)
        width = 1.4 * sheet.stroke()["linewidth"]
        panel.add_patch(Rectangle(corner, 1, 1, fill=False, color="#D55E00", linewidth=width, clip_on=False, zorder=3))


def _best_cells(grid: pd.DataFrame) -> list[tuple[int, int]]:
    """The row and column of the least regret over the policy's settings, for each environment in the grid."""
    places = {"row": grid.index.name, "column": grid.columns.name}
    of_environment = [place for place, coordinate in places.items() if not is_setting(coordinate)]
    if len(of_environment) == 2:
        return []
    values = grid.to_numpy(float)
    rows, columns = np.nonzero(np.isfinite(values))
    cells = pd.DataFrame({"row": rows, "column": columns, "regret": values[rows, columns]}).sort_values("regret")
    best = cells.drop_duplicates(of_environment) if of_environment else cells.head(1)
    return list(zip(best.row, best.column, strict=True))


def _add_colour_bar(panel: Any, lettering: Lettering) -> None:
    bar = panel.figure.colorbar(panel.images[-1], cax=panel.inset_axes((1.04, 0, 0.04, 1)))
    bar.outline.set_linewidth(0.5)
    ticks.dress(bar.ax.yaxis, lettering)
    lettering.write(bar.ax.yaxis.label, "regret", "label")


def _write_cells(panel: Any, lettering: Lettering) -> None:
    """Prints each cell's value, if they all fit the laid-out panel."""
    image = panel.images[-1]
    values = image.get_array()
    if max(values.shape) > _MOST_NAMED:
        return
    texts = []
    for (row, column), value in np.ma.ndenumerate(values):
        colour = "white" if image.norm(value) > 0.5 else "black"
        texts.append(panel.text(column, row, "", ha="center", va="center", color=colour, in_layout=False))
        lettering.write(texts[-1], f"{value:,.0f}" if 100 <= value < 1e5 else f"{value:.3g}", "legend")
    cell = panel.bbox.size / values.shape[::-1]
    if any((text.get_window_extent().size > 0.92 * cell).any() for text in texts):
        for text in texts:
            text.remove()
