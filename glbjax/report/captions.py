"""Captions that a paper could print. Each says what is drawn, on how many seeds, and what the marks mean."""

import pandas as pd
import xarray as xr

from glbjax.analysis import notation
from glbjax.analysis.notation import counted
from glbjax.analysis.statistics import played

NOT_THE_PAPERS = (
    "These are the costs of this implementation, which keeps counts or a summary of the history. They are not the "
    "costs in the papers' analyses, where a round may take O(t) time."
)


def seeds(runs: xr.Dataset) -> str:
    """Such as "64 seeds"."""
    counts = played(runs).sum(axis=2)
    return notation.count_of(list(counts[counts > 0]))


def rounds(runs: xr.Dataset) -> str:
    return counted(runs.t.values[-1], "round")


def _if_several_seeds(runs: xr.Dataset, sentence: str) -> str:
    return sentence if runs.sizes["seed"] > 1 else ""


def curve(runs: xr.Dataset, quantity: str, middle: float | None = None) -> str:
    """`middle` is the share of the seeds that the bands hold, unless they are confidence intervals."""
    bands = " Bands are pointwise 95% confidence intervals of the mean."
    if middle is not None:
        bands = f" Bands hold the middle {middle:.0%} of the seeds."
    return f"{quantity} against rounds, as the mean of {seeds(runs)}.{_if_several_seeds(runs, bands)}"


def distribution(runs: xr.Dataset) -> str:
    return (
        f"Regret after {rounds(runs)}, over {seeds(runs)}. Each box holds the middle half of the seeds and its "
        "whiskers the middle 90%. The line marks the median, and the diamond the mean."
    )


def final_regret(runs: xr.Dataset, against: str) -> str:
    bars = _if_several_seeds(runs, " Bars are 95% confidence intervals.")
    return f"Regret after {rounds(runs)} against {against}, as the mean of {seeds(runs)}.{bars}"


def cost(runs: xr.Dataset, is_fair: bool) -> str:
    if is_fair:
        return f"{final_regret(runs, 'the time of one round of one seed')} Each policy was timed alone, on equal terms."
    return (
        f"{final_regret(runs, 'the wall-clock time of all the seeds')} The policies shared the machine and ran in "
        "blocks of different widths, so these times are only a rough guide."
    )


def heatmap(runs: xr.Dataset, x: str, y: str, settings: list[str]) -> str:
    """`settings` are those of the two that the policy chooses."""
    text = f"Regret after {rounds(runs)} over {x} and {y}, as the mean of {seeds(runs)}."
    if settings:
        text += f" A frame marks the best {' and '.join(settings)} in each environment."
    return text


def means_table(runs: xr.Dataset, quantity: str) -> str:
    if runs.sizes["seed"] == 1:
        return f"{quantity} after {rounds(runs)}, on one seed. The best in each column is bold."
    return (
        f"{quantity} after {rounds(runs)}, as the mean ± standard error of {seeds(runs)}. Bold marks the best in each "
        "column, and those that a paired t-test at the 5% level does not tell from it."
    )


def timing_table(runs: xr.Dataset, timing: pd.DataFrame) -> str:
    first = timing.iloc[0]
    return (
        f"Microseconds for one round of one seed, averaged over {rounds(runs)}: the median of {first.repeats} repeats "
        f"± half their range. Each policy ran alone on {runs.attrs['device']}, in a block of "
        f"{counted(first.block_size, 'seed')}, and compiling is left out. {NOT_THE_PAPERS}"
    )


def stopping(runs: xr.Dataset) -> str:
    return (
        f"The share of {seeds(runs)} that has named an arm by each round. A curve that ends below 1 has seeds that did "
        f"not stop within {rounds(runs)}. A shaded area is the share that has named a wrong arm."
    )


def stopping_table(runs: xr.Dataset) -> str:
    return (
        f"Rounds until an arm is named, as the mean ± standard error of {seeds(runs)}. The horizon is {rounds(runs)}."
    )
