"""`gb.compare`."""

import dataclasses
import io
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w
import xarray as xr

from glbjax import validation
from glbjax.agent import Agent
from glbjax.applied import outputs, verdict
from glbjax.applied.candidates import candidates
from glbjax.applied.tables import items as loading
from glbjax.applied.tables.items import Items, Names
from glbjax.applied.tables.model import LEVEL, Model
from glbjax.applied.tables.reading import Source
from glbjax.applied.tables.table import folded
from glbjax.core.environment import Environment
from glbjax.core.policy import Policy
from glbjax.errors import InputError
from glbjax.experiments.experiment import Experiment
from glbjax.experiments.study import reader
from glbjax.report import page, tables
from glbjax.results.folder import Folder
from glbjax.results.workspace import REPORT

STUDY = "study.toml"
_ENV = "items"
_TRUTHS = {
    "posterior": "each seed draws the items' true means from an empirical-Bayes posterior, shrunk toward the fit",
    "fitted": "the fitted model, which favours the policies that use the features",
    "observed": "the observed means, which take the luck in the data for real differences",
}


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
        policy = self.policies[validation.choice("policy", self.winners[0] if label is None else label, self.policies)]
        horizon, norm = int(self.runs.t[-1]), float(np.linalg.norm(self._model.theta))
        return Agent(policy, family=self._model.family, arms=self.arms, horizon=horizon, norm_bound=norm, seed=seed)


def _npy(array: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), np.ascontiguousarray(array))
    return file.getvalue()


def _sizes(n_items: int, dim: int) -> tuple[int, int]:
    """The default seeds and horizon: fewer where a round costs more, so that a run takes minutes."""
    work = n_items * dim * (dim + 20)
    seeds = 256 if work <= 15_000 else 128 if work <= 40_000 else 64
    return seeds, 10_000 if work <= 80_000 else 5000 if work <= 160_000 else 2000


def _study(items: Items, model: Model, truth: str, feedback: dict[str, Any], **settings: Any) -> dict[str, bytes]:
    """The study file, and the arrays that it names."""
    arms = items.encoding.arms.to_numpy()
    means, evidence = model.posterior() if truth == "posterior" else (getattr(model, truth), None)
    arrays = {"arms": arms, "means": means, "theta": model.theta} | ({} if evidence is None else {"evidence": evidence})
    env: dict[str, Any] = {"kind": "GivenMeans", "family": items.family}
    if items.family == "Gaussian":
        env["family"] = {"kind": "Gaussian", "sigma": model.noise**0.5}
        settings["precision"] = "float64"  # amounts may be large beside their differences
    elif model.noise > 1:
        env["overdispersion"] = model.noise
    env |= feedback | {name: {"file": f"inputs/{name}.npy"} for name in arrays}
    study = {"description": f"Policies for {items.reward_name!r}. The truth: {_TRUTHS[truth]}", **settings}
    study |= {"environments": {_ENV: env}, "policies": candidates(model, arms)}
    return {STUDY: tomli_w.dumps(study).encode()} | {f"inputs/{name}.npy": _npy(one) for name, one in arrays.items()}


def _feedback(delay: int, batch: int, drift_rounds: float | None, jump_every: int | None) -> dict[str, Any]:
    """The keys that differ from prompt feedback on a constant truth."""
    found: dict[str, Any] = {"delay": validation.integer("delay", delay, minimum=0)}
    found["batch"] = validation.integer("batch", batch, minimum=1)
    if drift_rounds is not None:
        found["drift_rounds"] = validation.real("drift_rounds", drift_rounds, minimum=0, strict=True)
    if jump_every is not None:
        found["jump_every"] = validation.integer("jump_every", jump_every, minimum=1)
    return {key: value for key, value in found.items() if (key, value) not in (("delay", 0), ("batch", 1))}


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
    _say: Callable[[str], None] = lambda text: None,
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
    truth = validation.choice("truth", folded(truth), _TRUTHS)
    feedback, seed = (
        _feedback(delay, batch, drift_rounds, jump_every),
        validation.integer("seed", seed, minimum=0, maximum=2**32 - 1),
    )
    seeds = None if seeds is None else validation.integer("seeds", seeds, minimum=2)
    horizon = None if horizon is None else validation.integer("horizon", horizon, minimum=1)
    columns: dict[str, Any] = {"features": features, "categorical": categorical, "trials": trials, "item": item}
    data = loading.load(
        table, reward=reward, family=family, items=items, decimal=decimal, drop_invalid=drop_invalid, **columns
    )
    arms, model = data.encoding.arms, Model(data)
    if arms.shape[1] == 1 and {"drift_rounds", "jump_every"} & {*feedback}:
        raise InputError("drift and jumps move the coefficients of the features, and these items have none")
    if np.isnan(model.chance):
        raise InputError("this table cannot tell differences from noise; give several rows for each item, with --item")
    lines = ["\n".join(data.notes), *model.account()]
    _say("\n\n".join(lines) + "\n")
    for text in model.warnings:
        warnings.warn(text, stacklevel=2)
    lines += [f"Warning: {text}" for text in model.warnings]
    folder = None if out is None else Path(out).expanduser()
    content = {
        "coefficients.csv": tables.as_csv(model.coefficients.reset_index()),
        "items.csv": tables.as_csv(
            pd.DataFrame({"item": arms.index, "observed": model.observed, "fitted": model.fitted})
        ),
    }
    known: dict[str, Any] = {"coefficients": model.coefficients, "arms": arms, "_model": model}

    if model.chance >= LEVEL:
        _say(last := verdict.no_difference(model.chance))
        text = "\n\n".join([*lines, last])
        if folder is not None:
            outputs.check_same(folder, content := content | {outputs.SUMMARY: f"{text}\n".encode()})
            outputs.write(folder, content)
        return Comparison(winners=[], ranking=verdict.unranked(), policies={}, env=None, runs=None, _text=text, **known)

    usual = _sizes(*arms.shape)
    seeds, horizon = seeds or usual[0], horizon or usual[1]
    sizes = {"horizon": horizon, "seeds": seeds, "tune_seeds": max(seeds // 2, 8), "seed": seed}
    content |= _study(data, model, truth, feedback, **sizes, block_size=32 if usual[0] < 256 else 64)
    lines.append(
        verdict.plan(_TRUTHS[truth], "inputs/evidence.npy" not in content and truth == "posterior", sizes, feedback)
    )
    with tempfile.TemporaryDirectory() as scratch:
        outputs.write(Path(scratch), content)
        arguments = reader.read(Path(scratch) / STUDY)
    if folder is not None:
        outputs.check_same(folder, content, outputs.SUMMARY, outputs.RANKING, REPORT)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "outside its paper's guarantee|tuning .* at the edge")  # the verdict says so
        with Experiment(**arguments, out=folder) as experiment:
            _say(lines[-1] + "\n")
            if folder is not None:
                outputs.write(folder, content)
            runs = experiment.run(progress)
    assert runs is not None

    policies = {label: cell.stand_in.job.given[1] for (_, label), cell in experiment.cells.items()}
    ranking = verdict.ranking(runs, policies)
    _say(last := verdict.words(ranking, runs, data.reward_name))
    text = "\n\n".join([*lines, last])
    if folder is not None:
        outputs.write(
            folder, {outputs.SUMMARY: f"{text}\n".encode(), outputs.RANKING: tables.as_csv(ranking.reset_index())}
        )
        page.write(runs, folder / REPORT, folder.resolve().name, text)
    winners, env = list(ranking.index[ranking.tied]), arguments["env"][_ENV]
    return Comparison(winners=winners, ranking=ranking, policies=policies, env=env, runs=runs, _text=text, **known)
