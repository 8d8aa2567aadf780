"""Final regret over two swept values."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colors
from matplotlib.patches import Rectangle

from glbjax.analysis import grids, labels, notation
from glbjax.analysis.drawing import scales, ticks
from glbjax.analysis.drawing.group import Words
from glbjax.analysis.drawing.header import top_row
from glbjax.analysis.drawing.lettering import Lettering
from glbjax.analysis.drawing.sheet import Sheet, Titles
from glbjax.analysis.statistics import whole
from glbjax.errors import InputError

_MOST_NAMED = 10
"""The most values that are named along an axis. A larger grid has no numbers in its cells either."""


def heatmap(
    runs: xr.Dataset,
    x: str | None = None,
    y: str | None = None,
    *,
    ax: Any = None,
    width: float | None = None,
    columns: int | None = None,
    legend: bool = True,
    titles: Titles = True,
    note: bool = True,
) -> Any:
    """Mean final regret over two swept values, with a panel for each environment and policy that has both.

    A red frame marks the least regret over the policy's settings, in each environment.

    Args:
        runs: The Dataset of `gb.simulate`, or a selection from it.
        x: The swept keyword on the horizontal axis, such as "scale", or its coordinate, "policy_scale". It may be left
            out if only two keywords are swept.
        y: The same for the vertical axis.
        ax: The axes to draw in, one for each panel; by default those of a new figure.
        width: The width of a new figure in inches, at which it is to be printed. By default it grows with its panels.
        columns: The number of panels in each row of a new figure.
        legend: Whether to add the colour bar.
        titles: False for no titles, a list with one for each panel, or a mapping from environments' labels to titles.
        note: Whether to add a line that says what is drawn.

    Returns:
        The axes, or an array of them if there are several panels.
    """
    sheet = Sheet(ax, width, columns, legend, titles, note)
    runs = whole(runs)
    if x is None and y is not None:
        y, x = grids.named_coordinates(runs, [y, x])
    else:
        x, y = grids.named_coordinates(runs, [x, y])
    groups = grids.panel_rows(grids.points(runs, [x, y], 0.95), [x, y])
    if not groups:
        raise InputError(f"no pairing of an environment and a policy is swept over both {x} and {y}")
    shown = pd.concat(groups)
    norm = colors.LogNorm() if scales.is_wide(shown["mean"]) else colors.Normalize()
    norm.autoscale(np.ma.masked_invalid(shown["mean"].to_numpy(float)))
    panels = sheet.open(_titles(runs, groups), "panel")
    for panel, rows in zip(panels, groups, strict=True):
        _draw_grid(panel, rows.pivot(index=y, columns=x, values="mean"), norm, sheet)
    if sheet.has_legend:
        _add_colour_bar(top_row(panels)[-1], sheet.lettering)

    meaning = f"{labels.final_regret(runs)}, mean of {labels.count_of(list(shown.seeds))}"
    if shown.failed_fits.any():
        meaning += "; some fits failed"
    if settings := [grids.symbol_of(name) for name in (x, y) if is_setting(name)]:
        meaning += f"; framed: the best {' and '.join(settings)}"
    words = Words(grids.symbol_of(x), grids.symbol_of(y), meaning)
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
        names = [notation.signed(grids.value_text(value, 3)) for value in values]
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
