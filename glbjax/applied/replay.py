"""`gb.replay`."""

import dataclasses
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from glbjax import policies as built_in
from glbjax import validation
from glbjax._backend import machine
from glbjax.applied import outputs
from glbjax.applied.candidates import candidates
from glbjax.applied.logged import CursorSums, Log
from glbjax.applied.tables import items as loading
from glbjax.applied.tables.items import Items, Names
from glbjax.applied.tables.model import Model
from glbjax.applied.tables.reading import Source
from glbjax.applied.verdict import PER, call
from glbjax.core.policy import Policy
from glbjax.errors import InputError
from glbjax.experiments.arguments import labelled
from glbjax.experiments.simulate import simulate
from glbjax.report import tables
from glbjax.results.folder import Folder, check_free

LEAST_ROWS = 100
"""The rows that the effective sample must hold for a ranking."""
LEAST_EVENTS = 10
"""The clicks or counts that it must be expected to hold."""

_TABLE = "replay.csv"
_BLOCK_SIZE = 16
_Z = float(stats.norm.ppf(0.975))


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Replay:
    """What `gb.replay` found. It prints as the command does.

    Attributes:
        estimates: A row for each policy: its mean reward `value`, `ci_low`, `ci_high`, the `effective_rows`, the
            `rounds` that it learned from, and `failed_fits`.
        enough_data: Whether the log can rank the policies.
        winners: The label of the best policy, and those that tie with it; empty if there is too little data.
    """

    estimates: pd.DataFrame
    enough_data: bool
    winners: list[str]
    _text: str

    def __repr__(self) -> str:
        return self._text


def _propensities(data: Items, counts: np.ndarray) -> np.ndarray:
    """The log's own, or else uniform ones, if it bears them out."""
    if data.propensity is None:
        if stats.chisquare(counts).pvalue < 1e-4:
            raise InputError(
                f"this log is not uniform: its items were shown from {counts.min():,} to {counts.max():,} times. "
                "Replay would be biased; name the column with each row's chance of being shown with --propensity"
            )
        parts = [np.bincount(part, minlength=data.item.max() + 1) for part in np.array_split(data.item, 5)]
        # Real uniform logs vary a little more than chance over time, which does no harm.
        test = stats.chisquare(np.array(parts)[:, sum(parts) > 0], axis=None)
        if test.pvalue < 1e-4 and test.statistic > 5 * len(counts) + 0.1 * len(data.item):
            raise InputError(
                "this log is not uniform: the items that it shows change over time, or it is sorted by item. Replay "
                "needs rows in the order of time, in which every item could be shown"
            )
        return np.full(len(data.item), 1 / len(counts))
    weights = 1 / data.propensity  # their mean is the number of items that could be shown
    if abs(weights.mean() - len(counts)) > 0.05 * len(counts) + 4 * weights.std() / math.sqrt(len(weights)):
        warnings.warn(
            f"the propensities do not fit the log: 1/propensity averages {weights.mean():.3g}, where {len(counts):,} "
            "items that can all be shown in every row give that number. The estimates may be biased",
            stacklevel=3,
        )
    return data.propensity


def _defaults(model: Model, arms: np.ndarray) -> dict[str, Policy]:
    """Those of `gb.compare`, in the middle of their grids. Tuning them on the log would flatter them."""
    found = {}
    for label, table in candidates(model, arms).items():
        keywords = {key: value["tune"][2] if key == "scale" else value for key, value in table.items() if key != "kind"}
        found[label] = getattr(built_in, table["kind"])(**keywords)
    return found


def _as_environment(data: Items, model: Model, shown: np.ndarray, chances: np.ndarray) -> Log:
    """The log, with the items that are marked in `shown` as its arms."""
    arms = data.encoding.arms.to_numpy()[shown]
    arm_of_row = (np.cumsum(shown) - 1)[data.item]
    order = np.argsort(arm_of_row, kind="stable")
    return Log(
        arms=arms,
        family=model.family,
        norm_bound=float(np.linalg.norm(model.theta)) or 1.0,
        order=arm_of_row[order] * len(order) + order,
        reward=data.reward[order],
        kept=chances.min() / chances[order],
        rank=arms.shape[1],
    )


def _play(
    env: Log, policies: dict[str, Policy], chances: np.ndarray, seeds: int, seed: int, progress: bool | None
) -> xr.Dataset:
    """Each policy's last cursors, and its failed fits."""
    expected = len(chances) * chances.min()
    horizon = min(len(chances), math.ceil(expected + 6 * math.sqrt(expected) + 10))  # the log runs out before then
    with warnings.catch_warnings():
        # A replay claims no paper's guarantee, and its table gives the failed fits.
        warnings.filterwarnings("ignore", "outside its paper's guarantee|some rounds failed")
        warnings.filterwarnings("ignore", "this run is mostly padding")  # its user cannot set the block size
        runs = simulate(
            {"the log": env},
            policies,
            horizon=horizon,
            seeds=seeds,
            seed=seed,
            progress=progress,
            precision="float64",
            block_size={machine.CPU: _BLOCK_SIZE, machine.GPU: seeds},
            record=[horizon],
            metrics={"cursor": CursorSums()},
        )
    return runs.isel(environment=0, t=0)


def _estimate(run: xr.Dataset, family: str, noise: float) -> dict[str, float]:
    """The self-normalised estimate. The seeds share one log, so the interval is as wide as a single seed's."""
    w, wr, ww, wwr, wwrr, rounds = run.cursor.values.T  # w is the weight, and r the reward
    rows = float(np.mean(w**2 / np.where(ww > 0, ww, 1)))
    found = {"effective_rows": rows, "rounds": float(rounds.mean()), "failed_fits": int(run.failed_fits.sum())}
    if rows == 0:
        return dict.fromkeys(("value", "ci_low", "ci_high"), math.nan) | found
    value = wr.sum() / w.sum()
    variance = max(np.mean(wwrr - 2 * value * wwr + value**2 * ww), 0) / w.mean() ** 2
    if family == "Gaussian":
        half = stats.t.ppf(0.975, max(rows - 1, 1)) * math.sqrt(max(variance, noise / rows))
        return {"value": value, "ci_low": value - half, "ci_high": value + half} | found
    # A score interval, which is not empty when there was no click. Rewards that vary with the weights widen it.
    bend = 1.0 if family == "Bernoulli" else 0.0
    model = value * (1 - bend * value)
    k = _Z**2 * max(noise / rows, variance / model if model > 0 else 0)
    middle = value + k / 2
    half = math.sqrt(k * model + k**2 / 4)
    return {
        "value": value,
        "ci_low": (middle - half) / (1 + bend * k),
        "ci_high": (middle + half) / (1 + bend * k),
    } | found


def _verdict(table: pd.DataFrame, data: Items) -> tuple[list[str], str]:
    """The winners, and the outcome in words."""
    rows = table.effective_rows.min()
    mean = float(data.reward.mean())
    events = rows * min(mean, 1 - mean) if data.family == "Bernoulli" else rows * mean
    if data.family == "Gaussian":
        events = math.inf
    if rows < LEAST_ROWS or events < LEAST_EVENTS or table.rounds.min() < LEAST_ROWS:
        worth = "" if math.isinf(events) else f", which would hold about {rows * mean:.2g} {data.reward_name!r}"
        return [], (
            f"There is too little data to rank policies. The effective sample size is as low as {rows:,.0f} rows"
            f"{worth}, and a policy learns from as few as {table.rounds.min():,.0f}. A ranking needs "
            f"{LEAST_ROWS} of each{'' if math.isinf(events) else f', and {LEAST_EVENTS} events'}."
        )
    best = table.iloc[0]
    tied = list(
        table.index[best.value - table.value <= np.hypot(best.value - best.ci_low, table.ci_high - table.value)]
    )
    if len(tied) > 1:
        return tied, f"It is a tie: this log does not tell {tied[0]} from {', '.join(tied[1:])}."
    return tied, f"{tied[0]} earns the most." if len(table) > 1 else ""


def replay(
    log: Source,
    policy: Policy | Mapping[str, Policy] | None = None,
    *,
    item: str,
    reward: str,
    propensity: str | None = None,
    family: str = "Bernoulli",
    features: Names = None,
    categorical: Names = None,
    items: Source | None = None,
    seeds: int = 16,
    seed: int = 0,
    decimal: str | None = None,
    drop_invalid: bool = False,
    out: Folder | None = None,
    progress: bool | None = None,
) -> Replay:
    """Estimates what policies would have earned, from a log of impressions in the order of time, with no model of it.

    Args:
        log: A DataFrame, or a CSV or .xlsx file.
        policy: A policy, or a mapping from labels to them; by default those of `gb.compare`, untuned. The arms are the
            logged items, in the order of `items` or else of their first rows.
        item: The column that names each row's item.
        reward: The column of rewards.
        propensity: The column with the chance that the row's item was shown. Without it the log must be uniform.
        seeds: The runs over the log that are averaged.
        out: A folder for the table and the summary.

    The other keywords are those of `gb.compare`.
    """
    seeds = validation.integer("seeds", seeds, minimum=1)
    folder = None if out is None else Path(out).expanduser()
    if folder is not None:
        check_free(folder, _TABLE, outputs.SUMMARY)
    columns: dict[str, Any] = {"item": item, "propensity": propensity, "features": features, "categorical": categorical}
    data = loading.load(
        log, reward=reward, family=family, items=items, decimal=decimal, drop_invalid=drop_invalid, **columns
    )
    counts = data.per_item(None)
    model = Model(data)
    chances = _propensities(data, counts[counts > 0])
    env = _as_environment(data, model, counts > 0, chances)

    chosen = _defaults(model, env.arms) if policy is None else labelled("policy", policy, Policy)
    runs = _play(env, chosen, chances, seeds, seed, progress)
    found = {label: _estimate(runs.isel(policy=place), data.family, model.noise) for place, label in enumerate(chosen)}
    table = pd.DataFrame.from_dict(found, orient="index").rename_axis("policy")
    table = table.sort_values("value", ascending=False, kind="stable")
    winners, outcome = _verdict(table, data)

    table = table if winners else table.loc[list(chosen)]
    scaled = table[["value", "ci_low", "ci_high"]] * PER
    shown = {"earned": scaled.value.map(tables.number), "95% interval": list(map(tables.interval, scaled.itertuples()))}
    shown |= {
        "effective rows": table.effective_rows.map("{:,.0f}".format),
        "rounds": table.rounds.map("{:,.0f}".format),
    }
    shown |= {"failed fits": table.failed_fits.map("{:,}".format)}
    shown |= {"settings": [call(chosen[label]) for label in table.index]} if policy is None else {}
    how = "taken as uniform" if data.propensity is None else f"weighted by propensities of {chances.min():.3g} and up"
    lines = [
        "\n".join([*data.notes, f"The log is {how}. Only its own items are on offer."]),
        f"{data.reward_name!r} per {PER:,} impressions; the log itself had {tables.number(data.reward.mean() * PER)}",
        pd.DataFrame(shown).reset_index().to_string(index=False),
        outcome,
    ]
    text = "\n\n".join(lines).rstrip()
    if folder is not None:
        outputs.write(folder, {_TABLE: tables.as_csv(table.reset_index()), outputs.SUMMARY: f"{text}\n".encode()})
    return Replay(estimates=table, enough_data=bool(winners), winners=winners, _text=text)
