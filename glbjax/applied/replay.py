"""`gb.replay`."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glbjax import validation
from glbjax.applied import answer
from glbjax.applied.answer import PER, call
from glbjax.applied.logs import logger as loggers
from glbjax.applied.logs import running
from glbjax.applied.logs.logger import Logger
from glbjax.applied.logs.running import LEAST_EVENTS, Played
from glbjax.applied.models.equality import LEVEL
from glbjax.applied.models.fitting import Interval
from glbjax.applied.models.glm import Model
from glbjax.applied.options import TableOptions
from glbjax.applied.simulation import n_features, untuned
from glbjax.applied.tables import items as loading
from glbjax.applied.tables.data import Items
from glbjax.applied.tables.reading import Source
from glbjax.errors import InputError
from glbjax.experiments.grid import labelled
from glbjax.keywords import with_keywords_of
from glbjax.protocol import Policy
from glbjax.report import tables
from glbjax.results.folder import check_free
from glbjax.settings import Folder

LEAST_ROWS = 100
"""The rows that the effective sample must hold for a ranking, and the rounds that a policy must learn from."""

_TABLE = "replay.csv"


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Replay:
    """What `gb.replay` found. It prints as the command does.

    Attributes:
        estimates: A row for each policy: its mean reward for one impression as `value`, with `ci_low` and `ci_high`,
            the `effective_rows`, the `rounds` that it learned from, and `failed_fits`. If the log is doubtful or
            plainly too small, nothing is played: the first three are then NaN,
            and the next two are what an even split could expect.
        enough_data: Whether the log can rank the policies.
        winners: The label of the best policy, and those that tie with it; empty if the log cannot rank them.
    """

    estimates: pd.DataFrame
    enough_data: bool
    winners: list[str]
    _text: str

    def __repr__(self) -> str:
        return self._text


@with_keywords_of(TableOptions)
def replay(
    log: Source,
    policy: Policy | Mapping[str, Policy] | None = None,
    *,
    family: str = "Bernoulli",
    seeds: int = 16,
    seed: int = 0,
    out: Folder | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Replay:
    """Estimates what policies would have earned, from a log of impressions, with no model of it.

    Without `propensity` the log must be uniform. With a `context`, a policy that reads features sees each row's, in the
    features of `gb.envs.Contextual`.

    Args:
        log: A DataFrame, or a CSV or .xlsx file.
        policy: A policy, or a mapping from labels to them; by default those of `gb.compare`, untuned. The arms are the
            logged items, in the order of `items` or else of their first rows.
        family: "Bernoulli" for clicks, "Poisson" for counts, or "Gaussian" for continuous rewards.
        seeds: The runs over the log that are averaged.
        seed: The root of all randomness, from 0 to 2**32 - 1.
        out: A folder for the table and the summary.
        progress: Whether to show a bar.

    Returns:
        The result. Printing it gives the answer in words. `estimates` is a DataFrame with a row for each policy.
        `enough_data` says whether the log can rank them, and `winners` lists the labels of those that tie for best.
    """
    seeds = validation.integer("seeds", seeds, minimum=1)
    folder = None if out is None else Path(out).expanduser()
    if folder is not None:
        check_free(folder, _TABLE, answer.SUMMARY)
    if options.get("item") is None and not options.get("wide"):
        raise InputError("name the column with each row's item with --item; if each item has a column, pass --wide")
    given = None if policy is None else labelled("policy", policy, Policy)
    read = loading.load(log, family=family, trials=None, **options)
    logger = loggers.of(read)
    data = logger.data
    model = Model(data)
    chosen = given or untuned(model, int(logger.shown.sum()), n_features(data))
    if data.is_wide:
        how = "each of which has every item's reward"
    elif read.propensity is None:
        how = "taken as uniform"
    else:
        how = f"weighted by propensities of {read.propensity.min():.3g} and up"
    grounds = [f"This rests on {logger.length:,} rows, {how}.", *answer.assumptions(data), *logger.notes]
    if data.time is None:
        grounds.insert(1, "Their own order is taken as that of time.")
    if n_features(data) == 1 and any(one.reads_features for one in (given or {}).values()):
        grounds.append("No features are named, so the items look alike to a policy that reads them.")

    # No policy can match more rows than one that follows the logger's likeliest choice.
    most_rows = logger.length / data.weights.min()
    if data.doubts or _shortfall(data, most_rows, logger.rounds) > 1:
        rows = data.weights.sum() ** 2 / (data.weights**2).sum() / logger.shown.sum()
        row = (math.nan, math.nan, math.nan, rows, logger.rounds, 0)
        found = _unranked(logger, model, grounds, _frame(dict.fromkeys(chosen, row)))
    else:
        played = running.play(model, logger, chosen, seeds, seed, progress)
        found = _ranked(logger, model, grounds, played, None if given else chosen)
    if folder is not None:
        table = tables.as_csv(found.estimates.reset_index())
        answer.write(folder, {_TABLE: table, answer.SUMMARY: f"{found}\n".encode()})
    return found


def _shortfall(data: Items, rows: float, rounds: float) -> float:
    """How many times as long the log must be for a ranking, given a policy's effective rows and its rounds."""
    rate = max(data.event_rate, 1 / len(data.item))
    return max(LEAST_ROWS / max(rows, 1), LEAST_ROWS / max(rounds, 1), LEAST_EVENTS / (max(rows, 1) * rate))


def _frame(rows: Mapping[str, tuple[float, ...]]) -> pd.DataFrame:
    """The table that `Replay.estimates` describes."""
    columns = ["value", "ci_low", "ci_high", "effective_rows", "rounds", "failed_fits"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("policy")


def _unranked(logger: Logger, model: Model, grounds: list[str], table: pd.DataFrame) -> Replay:
    data = logger.data
    rows = table.effective_rows.min()
    rounds = table.rounds.min()
    length = logger.length
    least = length * _shortfall(data, rows, rounds)
    enough = length / max(rows, 1) * answer.trials_to_tell(data, data.reward.std(), 0.05)
    events = "" if data.has_amounts else f", which would hold about {rows * data.event_rate:.2g} events"
    advice = (
        f"Policy: there is too little data to rank policies. The effective sample size is as low as {rows:,.0f} rows"
        f"{events}, and a policy learns from as few as {rounds:,.0f}. Any ranking needs about {answer.roughly(least)} "
        f"rows like these, where there are {length:,}, and to show {answer.notable_difference(data)} would take about "
        f"{answer.roughly(max(least, enough))}."
    )
    if data.doubts:
        advice = answer.DOUBTFUL
    best = answer.best_item(data, model.best(), items_differ=False)
    text = "\n".join([best, advice, " ".join(grounds), "", *data.notes])
    return Replay(estimates=table, enough_data=False, winners=[], _text=text)


def _ranked(
    logger: Logger, model: Model, grounds: list[str], played: dict[str, Played], named: dict[str, Policy] | None
) -> Replay:
    """The outcome of the replays. `named` has the policies if their settings are to be shown."""
    data = logger.data
    rows = {}
    for label, one in played.items():
        mean = answer.as_given(data, running.mean_reward(one, data))
        rows[label] = (*mean, running.effective_rows(one), one.rounds, one.failed_fits)
    table = _frame(rows)
    if _shortfall(data, table.effective_rows.min(), table.rounds.min()) > 1:
        return _unranked(logger, model, grounds, table)
    table = table.sort_values("value", ascending=data.minimize, kind="stable")
    first = table.index[0]
    items_differ = model.chance < LEVEL
    # Where no item is shown to be better, a policy must win as clearly as an item would have had to.
    level = 0.05 if items_differ else LEVEL / max(math.comb(len(table), 2), 1)
    winners = [label for label in table.index if running.ties(played[first], played[label], level)]

    scaled = table[["value", "ci_low", "ci_high"]] * PER
    advice = f"Policy: {first}" + (f", which is gb.policies.{call(named[first])}" if named else "")
    advice += f". It would have had {answer.with_interval(Interval(*scaled.iloc[0]))} {data.reward_name!r} per {PER:,} "
    advice += f"impressions, where the log itself had {tables.number(data.as_given(data.pooled) * PER)}."
    if len(winners) > 1:
        advice += f" It is a tie with {', '.join(winners[1:])}: this log does not tell them apart."
    shown = {
        "estimate": scaled.value.map(tables.number),
        "95% interval": list(map(tables.interval, scaled.itertuples())),
        "effective rows": table.effective_rows.map("{:,.0f}".format),
        "rounds": table.rounds.map("{:,.0f}".format),
        "failed fits": table.failed_fits.map("{:,}".format),
    }
    if data.context is not None:
        shown["context"] = np.where([played[label].saw_context for label in table.index], "used", "ignored")
    if named:
        shown["settings"] = [call(named[label]) for label in table.index]
    parts = [
        "\n".join([answer.best_item(data, model.best(), items_differ), advice, " ".join(grounds)]),
        f"{data.reward_name!r} per {PER:,} impressions. Only the log's own items are on offer.",
        pd.DataFrame(shown).reset_index().to_string(index=False),
        "\n".join(data.notes),
    ]
    return Replay(estimates=table, enough_data=True, winners=winners, _text="\n\n".join(parts))
