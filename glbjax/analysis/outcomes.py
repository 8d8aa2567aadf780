"""Figures of each policy's final regret."""

from typing import Any

import numpy as np
import xarray as xr

from glbjax import validation
from glbjax.analysis import look
from glbjax.analysis.statistics import mean_interval, pairings, whole
from glbjax.errors import InputError

_ROW_LIMIT = 100


def final_regret(runs: xr.Dataset) -> str:
    """The label of an axis that shows the regret at the last recorded round."""
    return f"regret after {runs.t.values[-1]:,} rounds"


def distribution(runs: xr.Dataset, *, ax: Any = None) -> Any:
    """A box plot of each policy's final regret over the seeds, with a panel for each environment.

    The box holds the middle half, the whiskers the middle 90%, and a diamond marks the mean. The axis turns logarithmic
    where the worst seed is over 30 times the least median.
    """
    runs = whole(runs)
    if runs.sizes["policy"] > _ROW_LIMIT:
        raise InputError(
            f"a panel holds {_ROW_LIMIT} policies, not {runs.sizes['policy']:,}; select with runs.sel(...)"
        )
    axes = look.panels(ax, runs.sizes["environment"], rows=runs.sizes["policy"])
    for i, panel in enumerate(axes):
        row = [pairing for pairing in pairings(runs, i) if pairing.played.any()]
        if not row:
            row = list(pairings(runs, i))
        finals = [pairing.values("regret")[:, -1] for pairing in row]
        drawn = panel.boxplot(
            finals,
            positions=range(len(row)),
            orientation="horizontal",
            whis=(5, 95),
            widths=0.6,
            patch_artist=True,
            showmeans=True,
            medianprops={"color": "black"},
            meanprops={"marker": "D", "markerfacecolor": "white", "markeredgecolor": "black", "markersize": 5},
            flierprops={"marker": "|", "markersize": 4, "alpha": 0.4},
        )
        for pairing, box in zip(row, drawn["boxes"], strict=True):
            box.set_facecolor((look.style(pairing.place[1])["color"], 0.55))
        labels = [look.flagged(pairing.policy, pairing.values("failed_fits")) for pairing in row]
        look.name_ticks(panel.yaxis, labels)
        panel.set_ylim(len(row) - 0.5, -0.5)
        _scale_for_long_tails(panel, finals)
        caption = f"{look.count_of(list(map(len, finals)))}; box: middle 50%; whiskers: 90%; diamond: mean"
        look.finish(panel, str(runs.environment.values[i]), caption, final_regret(runs), "")
    return look.returned(axes)


def _scale_for_long_tails(ax: Any, finals: list[np.ndarray]) -> None:
    """Makes the horizontal axis logarithmic if the worst seed would squeeze the boxes."""
    positive = [values for values in finals if len(values) and np.median(values) > 0]
    if not positive:
        return
    worst = max(map(np.max, positive))
    least_median = min(map(np.median, positive))
    if worst > 30 * least_median:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least_median)), linscale=0.5)
        ax.set_xlim(0, 1.3 * worst)


def cost(runs: xr.Dataset, *, ax: Any = None, level: float = 0.95) -> Any:
    """Each policy's mean final regret against its `seconds`, with a panel for each environment.

    The bars are confidence intervals at `level`. Compiling is left out.
    """
    runs = whole(runs)
    level = validation.probability("level", level)
    axes = look.panels(ax, runs.sizes["environment"], entries=list(map(str, runs.policy.values)))
    for i, panel in enumerate(axes):
        marks = []
        labels = []
        seeds = []
        for j, pairing in enumerate(pairings(runs, i)):
            if not pairing.played.any():
                continue
            mean, low, high = mean_interval(pairing.values("regret")[:, -1], level)
            # The seeds that a partial folder lacks are charged at the pace of the others.
            seconds = runs.seconds.values[i, j] / pairing.played.mean()
            style = look.style(j, marked=True) | {"linestyle": "none", "markersize": 7}
            panel.vlines(seconds, low, high, color=style["color"], linewidth=1)
            marks += panel.plot(seconds, mean, **style)
            labels.append(look.flagged(pairing.policy, pairing.values("failed_fits")))
            seeds.append(int(pairing.played.sum()))
        if marks:
            look.add_legend(panel, marks, labels, beside=True)
            times = np.concatenate([mark.get_xdata() for mark in marks])
            panel.set_xscale("log" if times.max() > 30 * times.min() > 0 else "linear")
        caption = f"mean of {look.count_of(seeds)}; bars: {100 * level:g}% confidence interval"
        time = "compute time of all seeds, summed over the workers (s)"
        look.finish(panel, str(runs.environment.values[i]), caption, time, final_regret(runs))
    return look.returned(axes)
