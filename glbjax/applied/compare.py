"""`gb.compare`."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from glbjax import validation
from glbjax.applied import outputs, verdict
from glbjax.applied.analysis import Analysis
from glbjax.applied.comparison import Comparison
from glbjax.applied.simulation import CONTEXT_TRUTHS, ENVIRONMENT, TRUTHS, Simulation
from glbjax.applied.tables import items as loading
from glbjax.applied.tables.columns import Names, as_names
from glbjax.applied.tables.reading import Source
from glbjax.applied.tables.table import folded
from glbjax.core.policy import Policy
from glbjax.errors import InputError
from glbjax.experiments.experiment import Experiment
from glbjax.report import page, tables
from glbjax.results.folder import Folder
from glbjax.results.workspace import REPORT

LOGGER = logging.getLogger("glbjax.compare")
"""Gets each part of the account at the level INFO, as soon as it is known."""


def _feedback(delay: int, batch: int, drift_rounds: float | None, jump_every: int | None) -> dict[str, Any]:
    """The keywords that differ from prompt feedback on a constant truth."""
    delay = validation.integer("delay", delay, minimum=0)
    batch = validation.integer("batch", batch, minimum=1)
    found: dict[str, Any] = {}
    if delay > 0:
        found["delay"] = delay
    if batch > 1:
        found["batch"] = batch
    if drift_rounds is not None:
        found["drift_rounds"] = validation.real("drift_rounds", drift_rounds, minimum=0, strict=True)
    if jump_every is not None:
        found["jump_every"] = validation.integer("jump_every", jump_every, minimum=1)
    return found


def compare(
    table: Source,
    *,
    reward: Names = None,
    family: str,
    features: Names = None,
    categorical: Names = None,
    trials: str | None = None,
    item: str | None = None,
    items: Source | None = None,
    context: Names = None,
    wide: bool = False,
    minimize: bool = False,
    truth: str = "posterior",
    delay: int = 0,
    batch: int = 1,
    drift_rounds: float | None = None,
    jump_every: int | None = None,
    horizon: int | None = None,
    seeds: int | None = None,
    seed: int = 0,
    decimal: str | None = None,
    encoding: str | None = None,
    drop_invalid: bool = False,
    out: Folder | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Fits a model to a table of items, tunes some policies on a simulation of it, and ranks them.

    Args:
        table: A DataFrame, or a CSV or .xlsx file. It has a row for each item, or with `item`, for each impression.
        reward: The column of clicks, counts or amounts.
        family: "Bernoulli", "Poisson" or "Gaussian".
        features: The columns that describe an item; by default all the others that can.
        categorical: Columns of numbers that stand for categories.
        trials: The column of impressions that each row's reward is summed over.
        item: The column that names each row's item.
        items: A second table, with that column and the features.
        context: A column, or a list of columns, about the user or the moment of each impression.
        wide: Whether the table has a column for each item, and a row for each round with every item's reward. `reward`
            then lists those columns; by default they are all but the context.
        minimize: Whether less of the reward is better, as for a cost.
        truth: The items' true means in the simulation: "posterior", "fitted" or "observed".
        delay: The further choices that are made before a reward is known.
        batch: The policies are updated only after every this many rounds.
        drift_rounds: The coefficients turn at random, and lose their direction in about this many rounds.
        jump_every: They take a new direction after every this many rounds.
        horizon: The impressions in a run; by default 10,000, fewer for a large table, and more for rare rewards.
        seeds: The number of runs; by default 256, or fewer for a large table. Tuning uses up to half as many more.
        seed: The root of all randomness.
        decimal: "." or ",", where the table does not show which it uses.
        encoding: That of a text file, such as "cp1251"; by default UTF-8, UTF-16 or Windows-1252.
        drop_invalid: Whether to leave out rows with a blank or impossible value, instead of refusing them.
        out: A folder for the results, the report, and a study file that repeats the run.
        progress: Whether to show a bar.

    Returns:
        A comparison. Printing it gives the answer in words. `winners` lists the labels of the policies that tie for
        best, and is empty if none can be named. `ranking` is a DataFrame of the policies, and `policies` maps their
        labels to the tuned policies. `coefficients` and `arms` are DataFrames of the fitted model and of the items'
        features. `env` is the simulated environment, and `runs` its Dataset. `agent(label, seed=, horizon=, capacity=)`
        gives a `gb.Agent` with no data yet, by default for the winner. `arms_for(context)` gives the features, of shape
        (items, dim), for a mapping from the context's columns to their values.
    """
    truth = validation.choice("truth", folded(truth), CONTEXT_TRUTHS if as_names(context) else TRUTHS)
    feedback = _feedback(delay, batch, drift_rounds, jump_every)
    seed = validation.integer("seed", seed, minimum=0, maximum=2**32 - 1)
    if seeds is not None:
        seeds = validation.integer("seeds", seeds, minimum=2)
    if horizon is not None:
        horizon = validation.integer("horizon", horizon, minimum=1)
    folder = None if out is None else Path(out).expanduser()

    data = loading.load(
        table,
        reward=reward,
        family=family,
        features=features,
        categorical=categorical,
        trials=trials,
        item=item,
        items=items,
        context=context,
        wide=wide,
        minimize=minimize,
        decimal=decimal,
        encoding=encoding,
        drop_invalid=drop_invalid,
    )
    if drift_rounds is not None or jump_every is not None:
        if data.context is not None:
            raise InputError("drift and jumps cannot be simulated with a context; leave out one or the other")
        if data.encoding.arms.shape[1] == 1:
            raise InputError("drift and jumps move the coefficients of the features, and these items have none")
    analysis = Analysis(data)
    LOGGER.info("%s\n", "\n\n".join(analysis.details))
    for warning in analysis.warnings:
        warnings.warn(warning, stacklevel=2)
    if reason := analysis.why_no_simulation():
        return _without_simulation(analysis, reason, folder)
    sizes = {"horizon": horizon, "seeds": seeds, "seed": seed}
    simulation = Simulation(data, analysis.plain, analysis.contextual, truth=truth, feedback=feedback, **sizes)  # type: ignore[arg-type]
    return _simulated(analysis, simulation, feedback, horizon is not None, folder, progress)


def _without_simulation(analysis: Analysis, advice: str, folder: Path | None) -> Comparison:
    opening = analysis.opening(advice, [])
    LOGGER.info("%s", opening)
    text = "\n\n".join([opening, *analysis.details])
    if folder is not None:
        content = analysis.files() | {outputs.SUMMARY: f"{text}\n".encode()}
        outputs.check_same(folder, content)
        outputs.write(folder, content)
    return analysis.comparison(text, winners=[], ranking=verdict.unranked(), policies={}, env=None, runs=None)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "outside its paper's guarantee|tuning .* at the edge")  # the verdict says so
        warnings.filterwarnings("ignore", "this run is mostly padding")  # its user cannot set the block size
        yield


def _winners_without(
    simulation: Simulation, item: int, policies: dict[str, Policy], progress: bool | None
) -> list[str]:
    """Those of the tuned policies that win once an item is left out."""
    with _quietly(), Experiment(simulation.environment_without(item), policies, **simulation.settings) as experiment:
        runs = experiment.run(progress)
    assert runs is not None
    ranking = verdict.ranking(runs, policies)
    return list(ranking.index[ranking.tied])


def _simulated(
    analysis: Analysis,
    simulation: Simulation,
    feedback: dict[str, Any],
    horizon_is_given: bool,
    folder: Path | None,
    progress: bool | None,
) -> Comparison:
    items = analysis.items
    env = simulation.environment()
    method = f"The truth in the simulation: {simulation.account}. {verdict.method(simulation.settings, feedback)}"
    if folder is not None:
        content = analysis.files() | simulation.study_files()
        outputs.check_same(folder, content, outputs.SUMMARY, outputs.RANKING, REPORT)
    with (
        _quietly(),
        Experiment({ENVIRONMENT: env}, simulation.policies(), **simulation.settings, out=folder) as experiment,
    ):
        LOGGER.info("%s\n", method)
        if folder is not None:
            outputs.write(folder, content)
        runs = experiment.run(progress)
    assert runs is not None

    policies = {label: pairing.policy for (_, label), pairing in experiment.pairings.items()}
    ranking = verdict.ranking(runs, policies)
    winners = list(ranking.index[ranking.tied])
    advice = verdict.advice(ranking, items)
    horizon = simulation.settings["horizon"]
    grounds = [f"The policies were ranked on a simulation of {horizon:,} impressions."]
    too_short = verdict.too_few_events(items, horizon)
    if too_short and not horizon_is_given:
        winners = []
        advice = f"Policy: there is no winner. {too_short}"
    elif too_short:
        grounds.append(too_short)
    elif (outlier := simulation.outlier()) is not None:
        without = _winners_without(simulation, outlier, policies, progress)
        grounds.append(verdict.one_item(items.titles[outlier], winners, without))

    outcome = [analysis.opening(advice, grounds), verdict.words(ranking, runs, items)]
    LOGGER.info("%s", "\n\n".join(outcome))
    text = "\n\n".join([*outcome, method, *analysis.details])
    if folder is not None:
        content = {outputs.SUMMARY: f"{text}\n".encode(), outputs.RANKING: tables.as_csv(ranking.reset_index())}
        outputs.write(folder, content)
        page.write(runs, folder / REPORT, folder.resolve().name, text)
    return analysis.comparison(text, winners=winners, ranking=ranking, policies=policies, env=env, runs=runs)
