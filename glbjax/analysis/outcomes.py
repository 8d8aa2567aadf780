"""Figures of each policy's final regret, and what it costs to run."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from glbjax import validation
from glbjax.analysis import notation
from glbjax.analysis.drawing import styles, ticks
from glbjax.analysis.drawing.group import Words
from glbjax.analysis.drawing.sheet import Sheet
from glbjax.analysis.statistics import PairingRuns, pairing_index, pairings, played, whole
from glbjax.errors import InputError, warn
from glbjax.keywords import with_keywords_of
from glbjax.results.intervals import mean_interval

_ROW_LIMIT = 100


@with_keywords_of(Sheet)
def distribution(runs: xr.Dataset, **layout: Any) -> Any:
    """A box plot of each policy's final regret over the seeds, with a panel for each environment.

    The box holds the middle half, the whiskers the middle 90%, and a diamond marks the mean. The axes turn logarithmic
    if some panel's worst seed is over 30 times its least median.

    Args:
        legend: It has no effect, since the rows are named.
        styles: As for `regret`, but a box takes only the "color" and the "label".
    """
    sheet = Sheet(**layout)
    runs = whole(runs)
    if runs.sizes["policy"] > _ROW_LIMIT:
        raise InputError(
            f"a panel holds {_ROW_LIMIT} policies, not {runs.sizes['policy']:,}; select with runs.sel(...)"
        )
    shown = np.flatnonzero(played(runs).any(axis=(0, 2))).tolist() or list(range(runs.sizes["policy"]))
    chosen = sheet.styles(notation.study_labels(runs, "policy"))
    colours = []
    names = []
    for policy in shown:
        label = str(runs.policy.values[policy])
        look = styles.marked(chosen.numbers[label]) | chosen.keywords(label)
        colours.append(look["color"])
        names.append(chosen.name(label, notation.failures(runs, policy)))
    finals = []
    for environment, panel in enumerate(sheet.open(notation.environment_titles(runs), named_rows=len(shown))):
        finals.append([PairingRuns(runs, (environment, policy)).values("regret")[:, -1] for policy in shown])
        _draw_boxes(panel, finals[-1], colours, sheet.stroke(0.6))
    seeds = [len(values) for row in finals for values in row if len(values)]
    meaning = f"{notation.count_of(seeds)}; box: middle 50%; whiskers: 90%; diamond: mean"
    words = Words(notation.final_regret(runs), "", meaning, rows=names)
    return sheet.finish(words, scale=_scale_for_long_tails)


def _draw_boxes(panel: Any, finals: list[np.ndarray], colours: list[str], stroke: dict[str, float]) -> None:
    line = {"linewidth": stroke["linewidth"]}
    marker = {"markersize": 1.5 * stroke["markersize"], "markeredgewidth": stroke["markeredgewidth"]}
    drawn = panel.boxplot(
        finals,
        positions=range(len(finals)),
        orientation="horizontal",
        whis=(5, 95),
        widths=0.6,
        patch_artist=True,
        showmeans=True,
        manage_ticks=False,
        boxprops=line,
        whiskerprops=line,
        capprops=line,
        medianprops=line | {"color": "black", "gid": "median"},
        meanprops=marker | {"marker": "D", "markerfacecolor": "white", "markeredgecolor": "black"},
        flierprops=marker | {"marker": "|", "alpha": 0.4},
    )
    for colour, box in zip(colours, drawn["boxes"], strict=True):
        box.set_facecolor((colour, 0.55))
    panel.set_ylim(len(finals) - 0.5, -0.5)


def _span(panel: Any) -> tuple[float, float]:
    """The least positive median of a panel's boxes, and its worst seed."""
    medians = [line.get_xdata()[0] for line in panel.lines if line.get_gid() == "median"]
    return min((median for median in medians if median > 0), default=np.nan), panel.dataLim.xmax


def _scale_for_long_tails(panels: list[Any]) -> None:
    """Makes the horizontal axes logarithmic if the worst seed of some panel would squeeze its boxes."""
    if not any(ticks.is_wide(_span(panel)) for panel in panels):
        return
    for panel in panels:
        sharing = panel.get_shared_x_axes().get_siblings(panel)
        if min(one.dataLim.xmin for one in sharing) > 0:
            panel.set_xscale("log")
            panel.autoscale(axis="x")
        else:
            least_median = np.nanmin([1, *(_span(one)[0] for one in sharing)])
            panel.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least_median)), linscale=0.5)
            panel.set_xlim(left=0)


def _scale_for_wide_costs(panels: list[Any]) -> None:
    """Makes an axis logarithmic in all the panels if its values differ widely in some."""
    points = [np.concatenate([line.get_xydata() for line in panel.lines]) for panel in panels if panel.lines]
    if any(ticks.is_wide(own[:, 0]) for own in points):
        for panel in panels:
            panel.set_xscale("log")
    if any(ticks.is_wide(own[:, 1]) for own in points):
        ticks.log_heights(panels)
    for panel in panels:
        panel.margins(0.08)


@with_keywords_of(Sheet)
def cost(runs: xr.Dataset, *, level: float = 0.95, timing: pd.DataFrame | None = None, **layout: Any) -> Any:
    """Each policy's mean final regret against its cost, with a panel for each environment. Compiling is left out.

    Args:
        level: The confidence level of the bars.
        timing: The table of `gb.timing` for these environments and policies. By default it is the one that `glbjax run
            --timing` stored. With neither, the cost is `runs.seconds`, which is not measured on equal terms, and the
            axis says so.
    """
    sheet = Sheet(**layout)
    runs = whole(runs)
    level = validation.probability("level", level)
    times, meaning = of_pairings(runs, timing)
    chosen = sheet.styles(notation.study_labels(runs, "policy"))
    entries = {}
    seeds = []
    for environment, panel in enumerate(sheet.open(notation.environment_titles(runs))):
        for policy, pairing in enumerate(pairings(runs, environment)):
            if not pairing.played.any():
                continue
            mean, low, high = mean_interval(pairing.values("regret")[:, -1], level)
            look = styles.marked(chosen.numbers[pairing.policy]) | sheet.stroke(1.4) | chosen.keywords(pairing.policy)
            look["linestyle"] = "none"
            panel.vlines(times[pairing.place], low, high, color=look["color"], linewidth=1)
            (mark,) = panel.plot(times[pairing.place], mean, **look)
            entries[policy] = (mark, chosen.name(pairing.policy, notation.failures(runs, policy)))
            seeds.append(int(pairing.played.sum()))
    legend = [entries[policy] for policy in sorted(entries)]
    bars = f"mean of {notation.count_of(seeds)}; bars: {100 * level:g}% confidence interval"
    return sheet.finish(Words(meaning, notation.final_regret(runs), bars, legend), scale=_scale_for_wide_costs)


FAIR = "time per round and seed (µs)"
UNFAIR = "wall-clock seconds, not on equal terms"


def stored_timing(runs: xr.Dataset) -> pd.DataFrame | None:
    """The table that `glbjax run --timing` stored, if it has every pairing that these runs have played."""
    rows = json.loads(runs.attrs.get("timing", "[]"))
    if not rows:
        return None
    table = pd.DataFrame(rows).set_index(["environment", "policy"])
    wanted = pairing_index(runs)[played(runs).any(axis=2).ravel()]
    if not wanted.isin(table.index).all():
        return None
    return table.loc[wanted]


def of_pairings(runs: xr.Dataset, timing: pd.DataFrame | None) -> tuple[np.ndarray, str]:
    """The costs, of shape (environments, policies) and NaN where nothing was played, and what they measure."""
    share_played = played(runs).mean(axis=2)
    share_played[share_played == 0] = np.nan
    if timing is None:
        timing = stored_timing(runs)
    if timing is None and "timing" in runs.attrs:
        warn(
            "the stored timing lacks some of these labels, so the cost is the wall clock's; run --timing again, or "
            "relabel the figure instead of the runs"
        )
    if timing is None:
        # The seeds that a partial folder lacks are charged at the pace of the others.
        return runs.seconds.values / share_played, UNFAIR
    if not isinstance(timing, pd.DataFrame) or "microseconds" not in timing or timing.index.nlevels != 2:
        raise InputError("timing must be the table that gb.timing returns")
    for pair, share in zip(pairing_index(runs), share_played.ravel(), strict=True):
        if share > 0 and pair not in timing.index:
            raise InputError(f"timing has no row for {pair[1]!r} on {pair[0]!r}; time it under the same labels")
    return timing.microseconds.reindex(pairing_index(runs)).to_numpy().reshape(share_played.shape), FAIR
