"""The answer of `compare` or `replay`: its words, in the user's units, and the files that hold it."""

import math
import os
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from glbjax.analysis.notation import counted
from glbjax.analysis.tuned import tunings
from glbjax.applied.assignment import periods
from glbjax.applied.models.context import EVENTS_FOR_A_FEATURE
from glbjax.applied.models.equality import LEVEL
from glbjax.applied.models.fitting import BestItem, Interval
from glbjax.applied.simulation import CONTEXT_FEATURES, EVEN, LEAST_EVENTS, n_features, wanted_horizon
from glbjax.applied.tables.data import Items
from glbjax.errors import InputError
from glbjax.protocol import Policy
from glbjax.report.tables import interval, number
from glbjax.results import files, folder

PER = 10_000
"""Rewards are reported per this many impressions."""
NOTABLE = 0.2
"""A difference worth finding, as a share of the rate, or of an amount's standard deviation."""
TOO_WIDE = (
    "Policy: none was ranked. With the context the policies would have {:,} features, and the limit for a simulation "
    f"is {CONTEXT_FEATURES}. Name fewer context columns, or use replay."
)
DOUBTFUL = "Policy: there is no winner, since the log is doubtful."
SUMMARY = "summary.txt"
RANKING = "ranking.csv"


def as_given(items: Items, mean: Interval) -> Interval:
    """The interval of a mean reward, in the user's terms."""
    low, high = sorted([items.as_given(mean.low), items.as_given(mean.high)])
    return Interval(items.as_given(mean.value), low, high)


def with_interval(mean: Interval, unit: str = "") -> str:
    """Such as "7.00% (95% interval: 6.49% to 7.55%)", with as many digits as the interval's width calls for."""
    half = (mean.high - mean.low) / 2
    if not 0 < half < math.inf:
        return f"{number(mean.value)}{unit}"
    decimals = max(0, 1 - math.floor(math.log10(half)))
    value, low, high = (f"{end:z,.{decimals}f}{unit}" for end in mean)
    return f"{value} (95% interval: {low} to {high})"


def best_item(items: Items, best: BestItem, items_differ: bool) -> str:
    """The first line of an answer."""
    if items.doubts:
        return f"No item can be named. {' '.join(items.doubts)}"
    lead = "Best item" if items.context is None else "Best single item"
    if not items_differ:
        lead = "Ahead so far, perhaps by chance"
    mean = as_given(items, best.mean)
    if items.has_clicks:
        ends = (100 * min(max(end, 0), 1) for end in mean)
        rate = f"a {items.reward_name!r} rate of {with_interval(Interval(*ends), '%')}"
    else:
        rate = f"a mean {items.reward_name!r} of {with_interval(mean)}"
    return f"{lead}: {items.titles[best.item]}, with {rate}, from {counted(round(best.trials), 'impression')}."


def assumptions(items: Items) -> list[str]:
    """What an answer takes the table to mean."""
    found = [f"More {items.reward_name!r} is taken to be better; --minimize turns that round."]
    if items.minimize:
        found = [f"Less {items.reward_name!r} is taken to be better."]
    if items.time is not None:
        found.append(f"The rows are taken in the order of {items.time.name!r}.")
    elif items.propensity is None and periods.has_lost_order(items):
        found.append("The rows are sorted, so a split that changed over time would pass for a difference.")
    if items.unit is not None:
        found.append(f"The errors allow for the rows coming from {counted(items.unit.max() + 1, 'unit')}.")
    return found


def roughly(count: float) -> str:
    """A count to two digits."""
    return f"{float(f'{count:.2g}'):,.0f}"


def trials_to_tell(items: Items, spread: float, level: float) -> float:
    """The trials that each of two sides needs for a test at that level to find a notable difference four times in five.

    `spread` is the standard deviation of one reward.
    """
    z = stats.norm.isf(level / 2) + stats.norm.ppf(0.8)
    if items.has_amounts:
        return float(2 * (z / NOTABLE) ** 2)
    rate = max(items.event_rate, 1 / items.trials.sum())  # with no event at all, as if there had been one
    return float(2 * z**2 * max(spread**2, rate * (1 - rate)) / (NOTABLE * rate) ** 2)


def notable_difference(items: Items) -> str:
    return f"a difference of a fifth of {'a standard deviation' if items.has_amounts else 'the rate'}"


def no_difference(items: Items, chance: float, spread: float, worth: np.ndarray) -> str:
    """The advice for items that the data do not tell apart, with that p-value.

    `spread` is a reward's, and `worth` the independent impressions that each item's can be compared as.
    """
    found = f"The data show no difference between the items (p = {chance:.2g}, where one below {LEVEL:g} would)"
    if items.has_amounts and np.ptp(items.reward / np.maximum(items.trials, 1)) == 0:
        return f"Policy: an even split will do. {found}, so there is no winner: the reward never varies."
    trials = items.per_item(items.trials)
    worth = worth[trials > 0]
    shown = len(worth)
    # The test must see past all the items, which costs about as much as a test of each.
    needed = trials_to_tell(items, spread, LEVEL / (shown - 1))
    if np.median(worth) >= needed and worth.min() >= needed / 2:
        return (
            f"Policy: an even split will do. {found}, so there is no winner, though they are enough to show "
            f"{notable_difference(items)}."
        )
    needed *= min(trials.sum() / max(worth.sum(), 1), 1000)
    return (
        f"Policy: there is too little data to say. {found}, so there is no winner. To show "
        f"{notable_difference(items)} would take about {roughly(needed)} impressions of each item, or "
        f"{roughly(needed * shown)} in all, where there are {trials.sum():,.0f}."
    )


def too_little_for_context(items: Items) -> str:
    if items.has_amounts:
        least = f"{EVENTS_FOR_A_FEATURE * n_features(items):,} rows, where there are {len(items.item):,}"
    else:
        needed = EVENTS_FOR_A_FEATURE * n_features(items) / max(items.event_rate, 1 / items.trials.sum())
        least = f"{roughly(needed)} impressions, where there are {items.trials.sum():,.0f}"
    return (
        f"Policy: there is too little data to say, so there is no winner. With the context the model has "
        f"{n_features(items):,} features, and to fit them would take at least {least}. Fewer context columns or "
        "categories would need less."
    )


def context_worth(items: Items, worth: Interval, items_differ: bool) -> str:
    gain = with_interval(Interval(*(PER * end for end in worth)))
    verb = "saves" if items.minimize else "gains"
    found = f"choosing by it {verb} {gain} {items.reward_name!r} per {PER:,} impressions over the best single item"
    if worth.low > 0 and items_differ:
        return f"Context: it matters. On held-out rows, {found}."
    return f"Context: it is not shown to matter. On held-out rows, {found}."


def too_few_events(items: Items, horizon: int) -> str | None:
    """Why runs of this length hold too little to learn from; None if they hold enough."""
    events = horizon * items.event_rate
    if events >= LEAST_EVENTS:
        return None
    return (
        f"A run of {horizon:,} impressions holds only about {events:.2g} events, which is too few to learn from. "
        f"Give --horizon {roughly(wanted_horizon(items)).replace(',', '')} or more, if you will have that many."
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


def check_same(out: Path, content: dict[str, bytes], *others: str) -> None:
    """Refuses a folder in which one of the files has other content, or that holds `others` without them."""
    present = [name for name in content if os.path.lexists(out / name)]
    for name in present:
        if not (out / name).is_file() or (out / name).read_bytes() != content[name]:
            raise InputError(f"{out} already holds another {name}, which is never overwritten; choose another folder")
    if len(present) < len(content):
        folder.check_free(out, *others)


def write(out: Path, content: dict[str, bytes]) -> None:
    """Writes each file, given by its name within the folder."""
    for name, data in content.items():
        files.write(out / name, data)
