"""What the runs show, in sentences."""

import json
from typing import Any

import pandas as pd
import xarray as xr

from glbjax.analysis import notation
from glbjax.analysis.statistics import differences, pairings, shared_seeds, summary
from glbjax.analysis.tuned import tunings
from glbjax.errors import first_few
from glbjax.report.tables import interval, number, share
from glbjax.results.layout import what_is_missing

_NAMED = 5


def _whom(runs: xr.Dataset, pairs: list[dict[str, Any]]) -> str:
    """Some pairings in words. A policy that is among them in every environment is just named."""
    names = notation.environment_names(runs)
    parts = []
    for policy in dict.fromkeys(pair["policy"] for pair in pairs):
        places = [names[pair["environment"]] for pair in pairs if pair["policy"] == policy]
        if len(places) == len(names):
            parts.append(notation.readable(policy))
        else:
            parts += [f"{notation.readable(policy)} on {place}" for place in places]
    if 1 < len(parts) <= _NAMED and not any("," in part for part in parts):
        return f"{', '.join(parts[:-1])} and {parts[-1]}"
    return first_few(parts)


def cautions(runs: xr.Dataset) -> list[str]:
    """What a reader must know before trusting the rest."""
    found = []
    if "missing" in runs and runs.missing.any():
        found.append(f"The run has not ended: {what_is_missing(runs)}. Only the seeds that are there are shown.")
    if failed := int(runs.failed_fits.sum()):
        found.append(f"{failed:,} fits failed or were not finite. Those runs are kept, and listed under Failed fits.")
    if edges := [choice for choice in tunings(runs) if choice["edges"]]:
        found.append(f"For {_whom(runs, edges)}, tuning chose the edge of its grid, so a better value may lie beyond.")
    recorded = pd.DataFrame(json.loads(runs.attrs.get("warnings", "[]")), columns=["environment", "policy", "text"])
    here = recorded.environment.isin(runs.environment.values) & recorded.policy.isin(runs.policy.values)
    for text, rows in recorded[here].groupby("text", sort=False):
        found.append(f"For {_whom(runs, rows.to_dict('records'))}: {text}.")
    if runs.sizes["seed"] < 30:
        found.append("With under 30 seeds, the rare runs that go badly may be absent, and the intervals too narrow.")
    return found


def ranking(rows: pd.DataFrame, gaps: pd.DataFrame) -> list[str]:
    """The winner in one environment, or the tie. The tables are indexed by policy."""
    if rows["mean"].isna().all():
        return ["No policy has a finite mean regret here."]
    best = gaps.baseline.iloc[0]
    others = gaps.drop(best).dropna(subset="mean").sort_values("mean")
    lead = f"{number(rows['mean'][best])} (95% interval: {interval(rows.loc[best])})"
    if others.empty:
        return [f"{best} has a mean regret of {lead}."]
    found = [f"{best} has the least mean regret, {lead}."]
    tied = others[~(others.ci_low > 0)]  # also where there is no interval
    if len(tied):
        return [*found, f"These seeds do not tell it from: {first_few(tied.index)}."]
    second = others.iloc[0]
    return [
        *found,
        f"The next is {others.index[0]}, with {number(second['mean'])} more (paired interval: {interval(second)}); "
        f"it does better in {share(second.chance_better)} of the seeds.",
    ]


def _earliest(rows: pd.DataFrame) -> list[str]:
    """Who names the best arm soonest, in one environment."""
    found = []
    always = rows[rows.stopped == 1].sort_values("stopping_time")
    if len(always):
        first = always.iloc[0]
        found.append(
            f"Of the policies that always stopped, {first.name} took the fewest rounds, {number(first.stopping_time)} "
            f"on average, and was wrong in {share(first.wrong)} of the seeds."
        )
    if len(unfinished := rows.stopped[rows.stopped < 1]):
        found.append(
            f"Did not always stop: {first_few(f'{name} stopped in {share(one)}' for name, one in unfinished.items())}."
        )
    return found


def _in_one(runs: xr.Dataset) -> list[str]:
    """The findings for runs with one environment. A partial folder is ranked on the seeds that its policies share."""
    row = list(pairings(runs, 0))
    shared = shared_seeds(row)
    if not shared.any():
        return ["The policies have no seed in common yet, so they are not ranked."]
    is_partial = not shared.all() and "spared" not in runs
    if is_partial:
        runs = runs.isel(seed=shared)
    rows = summary(runs).droplevel(0)
    found = _earliest(rows) if "stopped" in runs else ranking(rows, differences(runs).droplevel(0))
    if is_partial:
        found.insert(0, f"This is on the {shared.sum():,} seeds that the policies share.")
    stuck = rows.stuck[rows.stuck >= 0.01].sort_values(ascending=False)
    if len(stuck):
        shares = first_few(f"{policy} in {share(value)}" for policy, value in stuck.items())
        found.append(f"Runs that end stuck on a wrong arm: {shares}.")
    if absent := [pairing.policy for pairing in row if not pairing.played.any()]:
        found.append(f"Not played here: {first_few(absent)}.")
    return found


def by_environment(runs: xr.Dataset) -> dict[str, list[str]]:
    """The findings in each environment, by its short name."""
    names = notation.environment_names(runs).values()
    runs = runs.assign_coords(policy=[notation.readable(label) for label in runs.policy.values])
    return {name: _in_one(runs.isel(environment=[i])) for i, name in enumerate(names)}
