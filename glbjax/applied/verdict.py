"""The outcome of a comparison, in the user's units."""

from typing import Any

import pandas as pd
import xarray as xr

from glbjax.analysis.statistics import differences, summary
from glbjax.applied.candidates import EVEN
from glbjax.applied.tables.model import LEVEL
from glbjax.core.policy import Policy
from glbjax.report.tables import interval, number, tunings

PER = 10_000
"""Rewards are reported per this many impressions."""

_FEEDBACK = {
    "delay": "rewards come {:,} rounds late",
    "batch": "policies are updated every {:,} rounds",
    "drift_rounds": "the coefficients drift over {:,g} rounds",
    "jump_every": "the coefficients jump every {:,} rounds",
}


def no_difference(chance: float) -> str:
    """The outcome for items that the data do not tell apart, with that p-value."""
    return (
        f"The data show no difference between the items (p = {chance:.2g}, where one below {LEVEL:g} would). "
        "Any policy would do as well as an even split, as far as they tell, so there is no winner."
    )


def method(truth: str, as_fitted: bool, sizes: dict[str, Any], feedback: dict[str, Any]) -> str:
    """What is about to be simulated. `as_fitted` says that the posterior came out as the fit itself."""
    text = f"The truth: {truth}."
    if as_fitted:
        text += " The items differ from the fit by no more than chance, so that posterior is the fit itself."
    conditions = "".join(f"; {_FEEDBACK[key].format(value)}" for key, value in feedback.items())
    return (
        f"{text}\nEach policy plays {sizes['horizon']:,} impressions on {sizes['seeds']:,} seeds, after tuning on "
        f"{sizes['tune_seeds']:,} others{conditions}."
    )


def call(policy: Policy) -> str:
    """The policy as Python, with the keywords that a comparison sets."""
    values = {keyword: getattr(policy, keyword) for keyword in ("scale", "sigma", "ridge") if hasattr(policy, keyword)}
    return f"{type(policy).__name__}({', '.join(f'{keyword}={value:g}' for keyword, value in values.items())})"


def unranked() -> pd.DataFrame:
    """A ranking with no rows."""
    return pd.DataFrame(columns=["lost", "ci_low", "ci_high", "tied", "settings"]).rename_axis("policy")


def ranking(runs: xr.Dataset, policies: dict[str, Policy]) -> pd.DataFrame:
    """The table that `Comparison.ranking` describes."""
    rows = summary(runs).droplevel(0)
    gaps = differences(runs).droplevel(0)
    table = rows[["mean", "ci_low", "ci_high"]].rename(columns={"mean": "lost"}) * PER / int(runs.t[-1])
    table["tied"] = ~(gaps.ci_low > 0) & table.lost.notna()
    table["settings"] = [call(policies[label]) for label in table.index]
    return table.sort_values("lost", kind="stable")


def words(table: pd.DataFrame, runs: xr.Dataset, unit: str) -> str:
    """The ranking as text, and who won. `unit` is the name of the reward."""
    shown = {"lost": table.lost.map(number), "95% interval": list(map(interval, table.itertuples()))}
    rounded = pd.DataFrame(shown | {"settings": table.settings}).reset_index().to_string(index=False)
    best = table.iloc[0]
    tied = list(table.index[table.tied])
    if len(tied) > 1:
        found = f"It is a tie: these seeds do not tell {best.name} from {', '.join(tied[1:])}. {best.name} is"
    else:
        found = f"The winner is {best.name}:"
    found += f" gb.policies.{best.settings}. It loses {number(best.lost)} {unit!r} per {PER:,} impressions"
    if best.name != EVEN:
        found += f", where an even split loses {number(table.lost[EVEN])}"
    found += "."
    if edges := [choice["policy"] for choice in tunings(runs) if choice["edges"]]:
        found += f"\nThe best scale lay at the edge of its grid for {', '.join(edges)}; the study file can widen it."
    if failed := int(runs.failed_fits.sum()):
        found += f"\n{failed:,} fits failed. Those runs are kept."
    return f"{unit!r} lost per {PER:,} impressions, against always showing the best item\n\n{rounded}\n\n{found}"
