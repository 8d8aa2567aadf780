"""`gb.compare`."""

import dataclasses
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from glbjax import validation
from glbjax.agent import Agent
from glbjax.applied import outputs, verdict
from glbjax.applied.simulation import ENVIRONMENT, TRUTHS, Simulation
from glbjax.applied.tables import items as loading
from glbjax.applied.tables.items import Names
from glbjax.applied.tables.model import LEVEL, Model
from glbjax.applied.tables.reading import Source
from glbjax.applied.tables.table import folded
from glbjax.core.environment import Environment
from glbjax.core.policy import Policy
from glbjax.errors import InputError
from glbjax.experiments.experiment import Experiment
from glbjax.report import page, tables
from glbjax.results.folder import Folder
from glbjax.results.workspace import REPORT

LOGGER = logging.getLogger("glbjax.compare")
"""Gets each part of the account at the level INFO, as soon as it is known. The command prints them."""


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Comparison:
    """What `gb.compare` found. It prints as the command does.

    Attributes:
        winners: The label of the best policy, and those that tie with it; empty if the items do not differ.
        ranking: A row for each policy, best first: `lost` per 10,000 impressions, `ci_low`, `ci_high`, `tied`
            (with the best) and `settings`.
        policies: The tuned policies, by label.
        coefficients: The fit, in the table's own units, with standard errors.
        arms: The encoded features, with a row for each item.
        env: The environment that was simulated; None if there was no need.
        runs: Its Dataset, or None.
    """

    winners: list[str]
    ranking: pd.DataFrame
    policies: dict[str, Policy]
    coefficients: pd.DataFrame
    arms: pd.DataFrame
    env: Environment | None
    runs: xr.Dataset | None
    _model: Model
    _text: str

    def __repr__(self) -> str:
        return self._text

    def agent(self, label: str | None = None, *, seed: int = 0) -> Agent:
        """A tuned policy, by default the best, ready to choose among the rows of `arms`. It starts with no data."""
        if self.runs is None:
            raise InputError("the data show no difference between the items, so no policy was tuned")
        if label is None:
            label = self.winners[0]
        policy = self.policies[validation.choice("policy", label, self.policies)]
        horizon = int(self.runs.t[-1])
        norm = float(np.linalg.norm(self._model.theta))
        return Agent(policy, family=self._model.family, arms=self.arms, horizon=horizon, norm_bound=norm, seed=seed)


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


def _model_files(model: Model, arms: pd.DataFrame) -> dict[str, bytes]:
    """By name, the files that describe the fit."""
    means = pd.DataFrame({"item": arms.index, "observed": model.observed, "fitted": model.fitted})
    return {"coefficients.csv": tables.as_csv(model.coefficients.reset_index()), "items.csv": tables.as_csv(means)}


def compare(
    table: Source,
    *,
    reward: str,
    family: str,
    features: Names = None,
    categorical: Names = None,
    trials: str | None = None,
    item: str | None = None,
    items: Source | None = None,
    truth: str = "posterior",
    delay: int = 0,
    batch: int = 1,
    drift_rounds: float | None = None,
    jump_every: int | None = None,
    horizon: int | None = None,
    seeds: int | None = None,
    seed: int = 0,
    decimal: str | None = None,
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
        truth: The items' true means in the simulation: "posterior", "fitted" or "observed".
        delay: The further choices that are made before a reward is known.
        batch: The policies are updated only after every this many rounds.
        drift_rounds: The coefficients turn at random, and lose their direction in about this many rounds.
        jump_every: They take a new direction after every this many rounds.
        horizon: The impressions in a run; by default 10,000, or fewer for a large table.
        seeds: The number of runs; by default 256, or fewer for a large table. Tuning uses half as many others.
        seed: The root of all randomness.
        decimal: "." or ",", where the table does not show which it uses.
        drop_invalid: Whether to leave out rows with a blank or impossible value, instead of refusing them.
        out: A folder for the results, the report, and a study file that repeats the run.
        progress: Whether to show a bar.
    """
    truth = validation.choice("truth", folded(truth), TRUTHS)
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
        decimal=decimal,
        drop_invalid=drop_invalid,
    )
    arms = data.encoding.arms
    model = Model(data)
    if arms.shape[1] == 1 and (drift_rounds is not None or jump_every is not None):
        raise InputError("drift and jumps move the coefficients of the features, and these items have none")
    if np.isnan(model.chance):
        raise InputError("this table cannot tell differences from noise; give several rows for each item, with --item")
    paragraphs = ["\n".join(data.notes), *model.account()]
    LOGGER.info("%s\n", "\n\n".join(paragraphs))
    for warning in model.warnings:
        warnings.warn(warning, stacklevel=2)
        paragraphs.append(f"Warning: {warning}")

    if model.chance >= LEVEL:
        return _without_winner(model, arms, paragraphs, folder)

    simulation = Simulation(data, model, truth=truth, feedback=feedback, horizon=horizon, seeds=seeds, seed=seed)
    env = simulation.environment()
    method = verdict.method(TRUTHS[truth], simulation.as_fitted, simulation.settings, feedback)
    if folder is not None:
        content = _model_files(model, arms) | simulation.study_files()
        outputs.check_same(folder, content, outputs.SUMMARY, outputs.RANKING, REPORT)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "outside its paper's guarantee|tuning .* at the edge")  # the verdict says so
        warnings.filterwarnings("ignore", "this run is mostly padding")  # its user cannot set the block size
        with Experiment({ENVIRONMENT: env}, simulation.policies(), **simulation.settings, out=folder) as experiment:
            LOGGER.info("%s\n", method)
            if folder is not None:
                outputs.write(folder, content)
            runs = experiment.run(progress)
    assert runs is not None

    policies = {label: pairing.policy for (_, label), pairing in experiment.pairings.items()}
    ranking = verdict.ranking(runs, policies)
    outcome = verdict.words(ranking, runs, data.reward_name)
    LOGGER.info("%s", outcome)
    text = "\n\n".join([*paragraphs, method, outcome])
    if folder is not None:
        content = {outputs.SUMMARY: f"{text}\n".encode(), outputs.RANKING: tables.as_csv(ranking.reset_index())}
        outputs.write(folder, content)
        page.write(runs, folder / REPORT, folder.resolve().name, text)
    return Comparison(
        winners=list(ranking.index[ranking.tied]),
        ranking=ranking,
        policies=policies,
        coefficients=model.coefficients,
        arms=arms,
        env=env,
        runs=runs,
        _model=model,
        _text=text,
    )


def _without_winner(model: Model, arms: pd.DataFrame, paragraphs: list[str], folder: Path | None) -> Comparison:
    """The outcome for items that do not differ. `paragraphs` describe the table and its fit."""
    outcome = verdict.no_difference(model.chance)
    LOGGER.info("%s", outcome)
    text = "\n\n".join([*paragraphs, outcome])
    if folder is not None:
        content = _model_files(model, arms) | {outputs.SUMMARY: f"{text}\n".encode()}
        outputs.check_same(folder, content)
        outputs.write(folder, content)
    return Comparison(
        winners=[],
        ranking=verdict.unranked(),
        policies={},
        coefficients=model.coefficients,
        arms=arms,
        env=None,
        runs=None,
        _model=model,
        _text=text,
    )
