"""The outcome of a comparison, in the user's units."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from glbjax.analysis.statistics import differences, summary
from glbjax.applied import answer
from glbjax.applied.answer import PER
from glbjax.applied.candidates import EVEN
from glbjax.applied.models.equality import LEVEL
from glbjax.applied.models.intervals import Interval
from glbjax.applied.simulation import CONTEXT_FEATURES, LEAST_EVENTS, n_features, wanted_horizon
from glbjax.applied.tables.data import Items
from glbjax.core.policy import Policy
from glbjax.experiments.race import GROWTH
from glbjax.report.tables import interval, number, tunings

EVENTS_FOR_A_FEATURE = 5
"""A model with a context is fitted only to a log with this many clicks, counts or amounts for each feature."""

_FEEDBACK = {
    "delay": "rewards come {:,} rounds late",
    "batch": "policies are updated every {:,} rounds",
    "drift_rounds": "the coefficients drift over {:,g} rounds",
    "jump_every": "the coefficients jump every {:,} rounds",
}


def no_difference(items: Items, chance: float, spread: float) -> str:
    """The advice for items that the data do not tell apart, with that p-value. `spread` is a reward's."""
    found = f"The data show no difference between the items (p = {chance:.2g}, where one below {LEVEL:g} would)"
    if items.family == "Gaussian" and np.ptp(items.reward / np.maximum(items.trials, 1)) == 0:
        return f"Policy: an even split will do. {found}, so there is no winner: the reward never varies."
    trials = items.per_item(items.trials)
    shown = np.count_nonzero(trials)
    # The test must see past all the items, which costs about as much as a test of each.
    needed = answer.trials_to_tell(items, spread, LEVEL / (shown - 1))
    if np.median(trials[trials > 0]) >= needed and trials[trials > 0].min() >= needed / 2:
        return (
            f"Policy: an even split will do. {found}, so there is no winner, though they are enough to show "
            f"{answer.notable_difference(items)}."
        )
    return (
        f"Policy: there is too little data to say. {found}, so there is no winner. To show "
        f"{answer.notable_difference(items)} would take about {answer.roughly(needed)} impressions of each item, or "
        f"{answer.roughly(needed * shown)} in all, where there are {trials.sum():,.0f}."
    )


def too_little_for_context(items: Items) -> str:
    if items.family == "Gaussian":
        least = f"{EVENTS_FOR_A_FEATURE * n_features(items):,} rows, where there are {len(items.item):,}"
    else:
        needed = EVENTS_FOR_A_FEATURE * n_features(items) / max(items.event_rate, 1 / items.trials.sum())
        least = f"{answer.roughly(needed)} impressions, where there are {items.trials.sum():,.0f}"
    return (
        f"Policy: there is too little data to say, so there is no winner. With the context the model has "
        f"{n_features(items):,} features, and to fit them would take at least {least}. Fewer context columns would "
        "need less."
    )


def too_wide_to_simulate(items: Items) -> str:
    return (
        f"Policy: none was ranked. With the context the policies would have {n_features(items):,} features, and the "
        f"limit for a simulation is {CONTEXT_FEATURES}. Name fewer context columns, or use replay."
    )


def context_worth(items: Items, worth: Interval, items_differ: bool) -> str:
    gain = answer.with_interval(Interval(*(PER * end for end in worth)))
    verb = "saves" if items.minimize else "gains"
    found = f"choosing by it {verb} {gain} {items.reward_name!r} per {PER:,} impressions over the best single item"
    if worth.low > 0 and items_differ:
        return f"Context: it matters. On held-out rows, {found}."
    return f"Context: it is not shown to matter. On held-out rows, {found}."


def method(sizes: dict[str, Any], feedback: dict[str, Any]) -> str:
    """What is simulated."""
    conditions = "".join(f"; {_FEEDBACK[key].format(value)}" for key, value in feedback.items())
    return (
        f"Each policy plays {sizes['horizon']:,} impressions on {sizes['seeds']:,} seeds, after tuning on "
        f"up to {GROWTH * sizes['tune_seeds']:,} others{conditions}."
    )


def too_few_events(items: Items, horizon: int) -> str | None:
    """Why runs of this length hold too little to learn from; None if they hold enough."""
    events = horizon * items.event_rate
    if events >= LEAST_EVENTS:
        return None
    return (
        f"A run of {horizon:,} impressions holds only about {events:.2g} events, which is too few to learn from. "
        f"Give --horizon {answer.roughly(wanted_horizon(items)).replace(',', '')} or more, if you will have that many."
    )


def one_item(title: str, winners: list[str], without: list[str]) -> str:
    """What became of the winners when the best item, which is far ahead, was left out."""
    if set(winners) & set(without):
        return f"The best item, {title}, is far ahead of the rest, but the advice holds without it."
    return f"The ranking rests on one item: without {title}, the winner is {without[0]}. Check that item's data."


def call(policy: Policy) -> str:
    """The policy as Python, with the keywords that a comparison sets. One that is left at None is not shown."""
    values = {keyword: getattr(policy, keyword, None) for keyword in ("scale", "sigma", "ridge")}
    arguments = [f"{keyword}={value:g}" for keyword, value in values.items() if value is not None]
    return f"{type(policy).__name__}({', '.join(arguments)})"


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


def advice(table: pd.DataFrame, items: Items) -> str:
    """The policy to use."""
    best = table.iloc[0]
    verb = "costs an extra" if items.minimize else "loses"
    found = f"Policy: {best.name}, which is gb.policies.{best.settings}. Against always making the best choice, it "
    found += f"{verb} {number(best.lost)} {items.reward_name!r} per {PER:,} impressions"
    if best.name != EVEN:
        found += f", where an even split {verb} {number(table.lost[EVEN])}"
    tied = list(table.index[table.tied])
    if len(tied) > 1:
        return f"{found}. It is a tie with {', '.join(tied[1:])}: these seeds do not tell them apart."
    return f"{found}."


def words(table: pd.DataFrame, runs: xr.Dataset, items: Items) -> str:
    """The ranking as text."""
    shown = {"lost": table.lost.map(number), "95% interval": list(map(interval, table.itertuples()))}
    rounded = pd.DataFrame(shown | {"settings": table.settings}).reset_index().to_string(index=False)
    what = f"Extra {items.reward_name!r}" if items.minimize else f"{items.reward_name!r} lost"
    whom = "" if items.context is None else " for the context"
    parts = [f"{what} per {PER:,} impressions, against always showing the best item{whom}", rounded]
    if edges := [choice["policy"] for choice in tunings(runs) if choice["edges"]]:
        parts.append(f"The best scale lay at the edge of its grid for {', '.join(edges)}; the study file can widen it.")
    if failed := int(runs.failed_fits.sum()):
        parts.append(f"{failed:,} fits failed. Those runs are kept.")
    return "\n\n".join(parts)
