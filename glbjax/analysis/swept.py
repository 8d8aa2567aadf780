"""Final regret against the values of a sweep."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from glbjax.analysis import grids, labels, notation
from glbjax.analysis.drawing import scales, styles
from glbjax.analysis.drawing.group import Words
from glbjax.analysis.drawing.sheet import Sheet, Titles
from glbjax.analysis.statistics import whole


def _is_logarithmic(values: np.ndarray) -> bool:
    """Whether the values are spread more evenly on a logarithmic axis."""
    values = np.unique(values[~np.isnan(values)])
    if len(values) < 3 or values[0] <= 0:
        return False
    steps = np.diff(values)
    log_steps = np.diff(np.log(values))
    return bool(log_steps.max() / log_steps.min() < steps.max() / steps.min())


def sweep(
    runs: xr.Dataset,
    keyword: str | None = None,
    *,
    ax: Any = None,
    level: float = 0.95,
    width: float | None = None,
    columns: int | None = None,
    legend: bool = True,
    titles: Titles = True,
    note: bool = True,
) -> Any:
    """Mean final regret against a swept value, with a curve for each policy and a panel for each environment.

    A policy that lacks the keyword is a level line.

    Args:
        runs: The Dataset of `gb.simulate`, or a selection from it.
        keyword: A policy's or an environment's keyword, such as "scale", or its coordinate, "policy_scale". It may be
            left out if only one is swept.
        ax: The axes to draw in, one for each panel; by default those of a new figure.
        level: The confidence level of the bars.
        width: The width of a new figure in inches, at which it is to be printed. By default it grows with its panels.
        columns: The number of panels in each row of a new figure.
        legend: Whether to add the legend.
        titles: False for no titles, a list with one for each panel, or a mapping from environments' labels to titles.
        note: Whether to add a line that says what is drawn.

    Returns:
        The axes, or an array of them.
    """
    sheet = Sheet(ax, width, columns, legend, titles, note)
    runs = whole(runs)
    (x,) = grids.named_coordinates(runs, [keyword])
    table = grids.points(runs, [x], level)
    # The column "at" is each point's place on the horizontal axis. Values that are not numbers are put at 0, 1, 2...
    names = []
    if table[x].dtype.kind in "iuf":
        table["at"] = table[x].astype(float)
    else:
        names = list(table[x].dropna().unique())
        table["at"] = table[x].map({name: i for i, name in enumerate(names)}).astype(float)
    groups = grids.panel_rows(table, [x])
    shown = pd.concat(groups)
    numbers = _style_numbers(runs, grids.keyword_of(x))
    failing = set(shown.policy[shown.failed_fits > 0])
    entries = {}
    panels = sheet.open(labels.environment_titles(runs, [group.environment.iloc[0] for group in groups]), "panel")
    for panel, group in zip(panels, groups, strict=True):
        for policy, rows in group.groupby("policy", sort=False):
            name = notation.readable(policy)
            if policy in failing:
                name += " (some fits failed)"
            lines = _draw_policy(sheet, panel, rows, numbers[rows.label.iloc[0]], joined=not names)
            entries[name] = lines[0]
            if len(lines) > 1:
                entries[f"{name} ({grids.symbol_of(x)}: none)"] = lines[1]
        if names:
            panel.set_xlim(-0.5, len(names) - 0.5)
        elif _is_logarithmic(shown["at"].to_numpy()):
            scales.log_widths(panel, shown["at"].dropna().unique())
    words = Words(
        x=grids.symbol_of(x),
        y=labels.final_regret(runs),
        note=f"mean of {labels.count_of(list(shown.seeds))}; bars: {100 * level:g}% confidence interval",
        entries=[(line, name) for name, line in entries.items()],
        columns=names,
    )
    return sheet.finish(words, scale=_scale_for_wide_regrets)


def _scale_for_wide_regrets(panels: list[Any]) -> None:
    if any(scales.is_wide([height for line in panel.lines for height in line.get_ydata()]) for panel in panels):
        scales.log_heights(panels)


def _style_numbers(runs: xr.Dataset, keyword: str) -> dict[str, int]:
    """For each policy's label, the style of the study's first point that differs from it in the keyword alone."""
    first: dict[tuple[notation.Term, ...], int] = {}
    numbers = {}
    for label, number in styles.numbers(runs).items():
        curve = tuple(term for term in notation.terms(label) if term.keyword != keyword)
        numbers[label] = first.setdefault(curve, number)
    return numbers


def _draw_policy(sheet: Sheet, panel: Any, rows: pd.DataFrame, number: int, joined: bool) -> list[Any]:
    """Draws one policy's points, and a level line for each that lacks the keyword. Returns the lines."""
    lines = []
    points = rows[rows["at"].notna()].sort_values("at")
    if len(points):
        look = styles.marked(number) | sheet.stroke() | {"label": rows.policy.iloc[0]}
        if not joined:
            look["linestyle"] = "none"
        lines += panel.plot(points["at"], points["mean"], **look)
        panel.vlines(points["at"], points.ci_low, points.ci_high, color=look["color"], linewidth=1)
    for mean, low, high in rows.loc[rows["at"].isna(), ["mean", "ci_low", "ci_high"]].to_numpy():
        lines.append(panel.axhline(mean, label=rows.policy.iloc[0], **styles.curve(number), **sheet.stroke(0.7)))
        if np.isfinite(low):
            panel.axhspan(low, high, color=styles.colour(number), alpha=0.1, linewidth=0)
    return lines
