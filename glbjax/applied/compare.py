"""`gb.compare`, and what it returns."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from glbjax import validation
from glbjax.agent import Agent, Choice
from glbjax.analysis.statistics import differences, summary
from glbjax.applied import answer
from glbjax.applied.assignment import columns
from glbjax.applied.models.context import EVENTS_FOR_A_FEATURE, ContextModel
from glbjax.applied.models.equality import LEVEL
from glbjax.applied.models.glm import Model
from glbjax.applied.options import TableOptions, as_names
from glbjax.applied.simulation import CONTEXT_FEATURES, CONTEXT_TRUTHS, ENVIRONMENT, TRUTHS, Simulation, n_features
from glbjax.applied.tables import items as loading
from glbjax.applied.tables.data import Items
from glbjax.applied.tables.reading import Source
from glbjax.applied.tables.table import folded
from glbjax.envs.contextual import item_arm_bound, item_rows, item_theta
from glbjax.errors import InputError, warn
from glbjax.experiments.simulate import Experiment
from glbjax.experiments.warnings import GridEdgeWarning, PaddingWarning
from glbjax.keywords import with_keywords_of
from glbjax.protocol import Environment, Policy
from glbjax.protocol.scope import GuaranteeWarning
from glbjax.report import page, tables
from glbjax.results.workspace import REPORT
from glbjax.settings import Folder

LOGGER = logging.getLogger("glbjax.compare")
"""Gets each part of the account at the level INFO, as soon as it is known."""


class _IgnoringContext(Agent):
    """An agent whose policy ignores the context. It has fixed arms, and passes over those of the round."""

    def choose(self, arms: Any = None, **offer: Any) -> Choice:
        return super().choose(**offer)

    def chances(self, arms: Any = None, draws: int = 1000, **offer: Any) -> np.ndarray:
        return super().chances(None, draws, **offer)


class Comparison:
    """What `gb.compare` found. It prints as the command does.

    Attributes:
        winners: The label of the best policy, and those that tie with it; empty if none can be advised.
        ranking: A row for each policy, best first: `lost` per 10,000 impressions, `ci_low`, `ci_high`, `tied`
            (with the best) and `settings`.
        policies: The tuned policies, by label.
        coefficients: The fit, in the table's own units, with standard errors.
        arms: The encoded features, with a row for each item.
        env: The environment that was simulated; None if there was no need.
        runs: Its Dataset, or None.
    """

    def __init__(self, items: Items) -> None:
        self.winners: list[str] = []
        self.ranking = pd.DataFrame(columns=["lost", "ci_low", "ci_high", "tied", "settings"]).rename_axis("policy")
        self.policies: dict[str, Policy] = {}
        self.env: Environment | None = None
        self.runs: xr.Dataset | None = None
        self.arms = items.encoding.arms
        self._text = ""
        self._items = items
        self._plain = Model(items)
        self._contextual = None
        events = len(items.item) if items.has_amounts else items.trials.sum() * items.event_rate
        if items.context is not None and events >= EVENTS_FOR_A_FEATURE * n_features(items):
            self._contextual = ContextModel(items)
        self._model = self._contextual or self._plain
        self.coefficients = self._model.coefficients
        if items.context is None and np.isnan(self._plain.chance):
            raise InputError(
                "this table cannot tell differences from noise; give several rows for each item, with --item, or name "
                "the columns that describe the items with --features"
            )
        self._has_model = items.context is None or self._contextual is not None
        self._items_differ = self._has_model and self._model.chance < LEVEL
        self._warnings = self._model.warnings if self._has_model else []
        self._details = ["\n".join(items.notes)]
        if items.context is None:
            fit, name = self._plain, type(items.family).__name__
            spread = "" if np.isnan(fit.dispersion) else f", and its dispersion is {fit.dispersion / fit.noise:,.1f}"
            self._details.append(f"The {name} fit explains {fit.explained:.0%} of the items' deviance{spread}.")
        if self._has_model:
            printed = self.coefficients.rename_axis(None).rename(columns={"std_error": "standard error"})
            self._details.append(printed.to_string(float_format="{:.6g}".format, max_rows=100))
        self._details += [f"Warning: {warning}" for warning in self._warnings]

    def __repr__(self) -> str:
        return self._text

    def arms_for(self, context: Any) -> np.ndarray:
        """The arms to give the agent in one context, which maps the context's columns to their values.

        Row i stands for the item `arms.index[i]`.
        """
        if self._items.context is None:
            raise InputError("this comparison has no context, so its agent needs no arms")
        return item_rows(self._items.n_items, self._items.context.of(context))

    def agent(
        self, label: str | None = None, *, seed: int = 0, horizon: int | None = None, capacity: int | None = None
    ) -> Agent:
        """A tuned policy, by default the best, ready to choose among the items. It starts with no data.

        With a context, give its `choose` the arms from `arms_for`. `horizon` is by default that of the simulation,
        and it and `capacity` are as for `gb.Agent`.
        """
        if self.runs is None:
            raise InputError("no policy was tuned; the printed result says why")
        label = self.ranking.index[0] if label is None else label
        policy = self.policies[validation.choice("policy", label, self.policies)]
        keywords: dict[str, Any] = {"arms": self.arms}
        if isinstance(self._model, Model):
            theta = self._model.theta
        else:
            theta = item_theta(self._model.effects)
            if policy.reads_features:
                longest = item_arm_bound(self._model.contexts)
                keywords = {"dim": len(theta), "arm_bound": 2 * longest}  # a new context may lie beyond the log's
        kind = Agent if self._items.context is None or policy.reads_features else _IgnoringContext
        return kind(
            policy,
            family=self._model.family,
            horizon=int(self.runs.t[-1]) if horizon is None else horizon,
            norm_bound=float(np.linalg.norm(theta)),
            seed=seed,
            capacity=capacity,
            minimize=self._items.minimize,
            **keywords,
        )

    def _why_no_simulation(self) -> str | None:
        """The advice, if it is known without one."""
        if self._items.doubts:
            return answer.DOUBTFUL
        if not self._has_model:
            return answer.too_little_for_context(self._items)
        if not self._items_differ:
            plain = self._plain
            return answer.no_difference(self._items, self._model.chance, plain.reward_spread, plain.comparable_trials)
        if self._contextual is not None and n_features(self._items) > CONTEXT_FEATURES:
            return answer.TOO_WIDE.format(n_features(self._items))
        return None

    def _opening(self, advice: str, grounds: list[str]) -> str:
        """The best item, the policy, and what they rest on, of which `grounds` has the simulation's part."""
        items = self._items
        lines = [answer.best_item(items, self._model.best(), self._items_differ)]
        if self._contextual is not None and not items.doubts:
            lines.append(answer.context_worth(items, self._contextual.worth, self._items_differ))
        how = "" if items.propensity is None else ", weighted by their propensities"
        rests_on = [f"This rests on {items.trials.sum():,.0f} impressions of {items.n_items:,} items{how}."]
        rests_on += answer.assumptions(items)
        if items.period.any() and self._contextual is None:
            rests_on.append(
                f"The items are compared within {items.period.max() + 1:,} periods, since their shares vary."
            )
        rests_on += grounds
        if self._warnings:
            rests_on.append("Read the warnings below.")
        return "\n".join([*lines, advice, " ".join(rests_on)])

    def _files(self) -> dict[str, bytes]:
        """By name, the files that describe the fit."""
        means = {
            "observed": self._items.as_given(self._plain.observed),
            "fitted": self._items.as_given(self._plain.fitted),
        }
        return {
            "coefficients.csv": tables.as_csv(self.coefficients.reset_index()),
            "items.csv": tables.as_csv(pd.DataFrame({"item": self.arms.index, **means})),
        }

    def _conclude(self, advice: str, folder: Path | None) -> None:
        """Gives the answer with no simulation."""
        opening = self._opening(advice, [])
        LOGGER.info("%s", opening)
        self._text = "\n\n".join([opening, *self._details])
        if folder is not None:
            content = self._files() | {answer.SUMMARY: f"{self}\n".encode()}
            answer.check_same(folder, content)
            answer.write(folder, content)

    def _simulate(self, simulation: Simulation, folder: Path | None, progress: bool | None) -> None:
        """Tunes and ranks the policies, and gives the answer."""
        items = self._items
        settings: dict[str, Any] = simulation.settings | {"progress": progress}
        self.env = simulation.environment()
        if folder is not None:
            content = self._files() | simulation.study_files()
            answer.check_same(folder, content, answer.SUMMARY, answer.RANKING, REPORT)
        with Experiment({ENVIRONMENT: self.env}, simulation.policies(), **settings, out=folder) as experiment:
            LOGGER.info("%s\n", simulation.method)
            if folder is not None:
                answer.write(folder, content)
            self.runs = experiment.results()
        self.policies = {label: experiment.grid.played[env, label] for env, label in experiment.grid.jobs}
        self.ranking = _ranking(self.runs, self.policies)
        self.winners = list(self.ranking.index[self.ranking.tied])

        advice = answer.advice(self.ranking, items)
        grounds = [f"The policies were ranked on a simulation of {settings['horizon']:,} impressions."]
        if folder is not None and items.context is not None:
            grounds.append("The results hold a copy of the rows' contexts; the folder `report` within them holds none.")
        too_short = answer.too_few_events(items, settings["horizon"])
        if too_short and not simulation.horizon_is_given:
            self.winners = []
            advice = f"Policy: there is no winner. {too_short}"
        elif too_short:
            grounds.append(too_short)
        elif (outlier := simulation.outlier()) is not None:
            with Experiment(simulation.environment(without=outlier), self.policies, **settings) as experiment:
                runs = experiment.results()
            without = list(_ranking(runs, self.policies).query("tied").index)
            grounds.append(answer.one_item(items.titles[outlier], self.winners, without))

        outcome = [self._opening(advice, grounds), answer.words(self.ranking, self.runs, items)]
        LOGGER.info("%s", "\n\n".join(outcome))
        self._text = "\n\n".join([*outcome, simulation.method, *self._details])
        if folder is not None:
            table = tables.as_csv(self.ranking.reset_index())
            answer.write(folder, {answer.SUMMARY: f"{self}\n".encode(), answer.RANKING: table})
            page.write(self.runs, folder / REPORT, folder.resolve().name, self._text)


def _feedback(delay: int, batch: int, drift_rounds: float | None, jump_every: int | None) -> dict[str, Any]:
    """The keywords that differ from prompt feedback on a constant truth."""
    found: dict[str, Any] = {}
    for name, value, usual in [("delay", delay, 0), ("batch", batch, 1), ("jump_every", jump_every, None)]:
        if value != usual:
            found[name] = validation.integer(name, value, minimum=1)
    if drift_rounds is not None:
        found["drift_rounds"] = validation.real("drift_rounds", drift_rounds, minimum=0, strict=True)
    return found


@with_keywords_of(TableOptions)
def compare(
    table: Source,
    *,
    family: str,
    trials: str | None = None,
    truth: str = "posterior",
    delay: int = 0,
    batch: int = 1,
    drift_rounds: float | None = None,
    jump_every: int | None = None,
    horizon: int | None = None,
    seeds: int | None = None,
    seed: int = 0,
    out: Folder | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Comparison:
    """Fits a model to a table of items, tunes some policies on a simulation of it, and ranks them.

    Args:
        table: A DataFrame, or a CSV or .xlsx file. It has a row for each item, or with `item`, for each impression.
        family: "Bernoulli", "Poisson" or "Gaussian".
        trials: The column of impressions that each row's reward is summed over.
        truth: The items' true means in the simulation: "posterior", "fitted" or "observed".
        delay: The further choices that are made before a reward is known.
        batch: The policies are updated only after every this many rounds.
        drift_rounds: The coefficients turn at random, and lose their direction in about this many rounds.
        jump_every: They take a new direction after every this many rounds.
        horizon: The impressions in a run; by default 10,000, fewer for a large table, and more for rare rewards.
        seeds: The number of runs; by default 256, or fewer for a large table. Tuning uses up to half as many more.
        seed: The root of all randomness.
        out: A folder for the results, the report, and a study file that repeats the run.
        progress: Whether to show a bar.

    Returns:
        A `Comparison`. Printing it gives the answer in words.
    """
    truth = validation.choice("truth", folded(truth), CONTEXT_TRUTHS if as_names(options.get("context")) else TRUTHS)
    feedback = _feedback(delay, batch, drift_rounds, jump_every)
    seed = validation.seed("seed", seed)
    seeds = None if seeds is None else validation.integer("seeds", seeds, minimum=2)
    horizon = None if horizon is None else validation.integer("horizon", horizon, minimum=1)
    folder = None if out is None else Path(out).expanduser()

    data = columns.checked(loading.load(table, family=family, trials=trials, **options), for_replay=False)
    if drift_rounds is not None or jump_every is not None:
        if data.context is not None:
            raise InputError("drift and jumps cannot be simulated with a context; leave out one or the other")
        if data.encoding.arms.shape[1] == 1:
            raise InputError("drift and jumps move the coefficients of the features, and --features names none")
    found = Comparison(data)
    LOGGER.info("%s\n", "\n\n".join(found._details))
    for warning in found._warnings:
        warn(warning)
    if reason := found._why_no_simulation():
        found._conclude(reason, folder)
        return found
    simulation = Simulation(data, found._plain, found._contextual, truth, feedback, horizon, seeds, seed)
    with warnings.catch_warnings():
        # The answer tells of the first two, and its user cannot set the block size.
        for category in (GuaranteeWarning, GridEdgeWarning, PaddingWarning):
            warnings.simplefilter("ignore", category)
        found._simulate(simulation, folder, progress)
    return found


def _ranking(runs: xr.Dataset, policies: dict[str, Policy]) -> pd.DataFrame:
    """The table that `Comparison.ranking` describes."""
    rows = summary(runs).droplevel(0)
    gaps = differences(runs).droplevel(0)
    table = rows[["mean", "ci_low", "ci_high"]].rename(columns={"mean": "lost"}) * answer.PER / int(runs.t[-1])
    table["tied"] = ~(gaps.ci_low > 0) & table.lost.notna()
    table["settings"] = [answer.call(policies[label]) for label in table.index]
    return table.sort_values("lost", kind="stable")
