"""The simulation of a table's items, and the policies to try on it: as objects, and as a study file that repeats it."""

import io
import math
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from glbjax._backend import machine
from glbjax.applied.models.context import ContextModel
from glbjax.applied.models.glm import Model
from glbjax.applied.tables.data import Items
from glbjax.experiments.study.entries import Entry
from glbjax.experiments.tuning import GROWTH, Candidates
from glbjax.families import Bernoulli, Gaussian, Poisson
from glbjax.protocol import Environment, Policy

STUDY = "study.toml"
ENVIRONMENT = "items"
"""The label of the one environment."""
TRUTHS = {
    "posterior": "each seed draws the items' true means from an empirical-Bayes posterior, shrunk toward the fit",
    "fitted": "the fitted model, which favours the policies that use the features",
    "observed": "the observed means, which take the luck in the data for real differences",
}
CONTEXT_TRUTHS = {
    "posterior": "each seed draws the coefficients from their posterior, and each round one of the log's contexts",
    "fitted": "the fitted model, and in each round one of the log's contexts",
}
_FEEDBACK = {
    "delay": "rewards come {:,} rounds late",
    "batch": "policies are updated every {:,} rounds",
    "drift_rounds": "the coefficients drift over {:,g} rounds",
    "jump_every": "the coefficients jump every {:,} rounds",
}
LEAST_EVENTS = 10
"""A run with fewer clicks or counts than this is too short to learn from."""
CONTEXT_FEATURES = 100
"""The most features with which a context is simulated."""

_SIZES = ((15_000, 10_000, 256), (40_000, 10_000, 128), (80_000, 10_000, 64), (160_000, 5000, 64), (math.inf, 2000, 64))
"""The usual horizon and seeds, up to each size of table. They are less where a round costs more."""
_CONTEXT_SIZES = ((12, 5000, 64), (36, 2000, 32), (math.inf, 1000, 16))
"""The same, up to each number of features."""
_MANY_ITEMS = 8
_FAR_AHEAD = 0.15
"""An item is far ahead if its lead over the next is this share of its lead over the average."""
_WANTED_EVENTS = 30
_LONGEST_STRETCH = 10
EVEN = "even split"
_BETA_ITEMS = 100
"""With more items than this, `BetaTS` would take longer than all the rest together."""


def n_features(items: Items) -> int:
    """Those of an arm, as the policies see it."""
    if items.context is None:
        return items.encoding.arms.shape[1]
    return items.n_items * items.context.arms.shape[1]


def wanted_horizon(items: Items) -> float:
    """The rounds that hold enough clicks or counts to tell policies apart."""
    return _WANTED_EVENTS / items.event_rate


def _settings(items: Items, horizon: int | None, seeds: int | None, seed: int) -> dict[str, Any]:
    """The keywords of the experiment. The defaults make a run take minutes."""
    dim = n_features(items)
    size = items.n_items * dim * (dim + 20) if items.context is None else dim
    table = _SIZES if items.context is None else _CONTEXT_SIZES
    _, usual_horizon, usual_seeds = next(row for row in table if size <= row[0])
    block_size = 64 if usual_seeds == 256 else min(32, usual_seeds)
    # Where rewards are rare the run is made longer, on fewer seeds, if that gives it enough of them.
    stretch = math.ceil(wanted_horizon(items) / usual_horizon)
    if horizon is None and 1 < stretch <= (_LONGEST_STRETCH if dim <= 12 else 2):
        usual_horizon *= stretch
        block_size = min(32, block_size)
        usual_seeds = max(block_size, usual_seeds // stretch // block_size * block_size)
    seeds = seeds or usual_seeds
    return {
        "horizon": horizon or usual_horizon,
        "seeds": seeds,
        "tune_seeds": max(seeds // 8, 4),
        "tune_keep_default": True,
        "tune_widen": True,
        "seed": seed,
        "block_size": {machine.CPU: block_size},
    }


def _given_means(items: Items, model: Model, truth: str) -> dict[str, Any]:
    """The arrays of `GivenMeans`."""
    arrays = {"arms": np.ascontiguousarray(items.encoding.arms), "theta": model.theta}
    if truth != "posterior":
        return arrays | {"means": model.fitted if truth == "fitted" else model.observed}
    means, evidence = model.posterior()
    return arrays | {"means": means} | ({} if evidence is None else {"evidence": evidence})


class Simulation:
    """What `gb.compare` plays.

    Attributes:
        settings: The keywords of the experiment, apart from its environment and policies.
        method: What is simulated, in words.
    """

    def __init__(
        self,
        items: Items,
        model: Model,
        context: ContextModel | None,
        truth: str,
        feedback: dict[str, Any],
        horizon: int | None,
        seeds: int | None,
        seed: int,
    ) -> None:
        """`feedback` holds keywords of `Drifting` and `Delayed`. The others are those of `gb.compare`."""
        self._items = items
        self.settings = _settings(items, horizon, seeds, seed)
        if context is None:
            self._arrays = _given_means(items, model, truth)
            self._account = TRUTHS[truth]
            if truth == "posterior" and "evidence" not in self._arrays:
                self._account = (
                    "the fit itself, since the items differ from it by no more than chance (empirical-Bayes)"
                )
        else:
            self._arrays = {"contexts": context.contexts, "coefficients": context.effects}
            if truth == "posterior":
                self._arrays["uncertainty"] = context.uncertainty
            self._account = CONTEXT_TRUTHS[truth]
        conditions = "".join(f"; {_FEEDBACK[key].format(value)}" for key, value in feedback.items())
        self.method = (
            "The truth in the simulation: {}. Each policy plays {horizon:,} impressions on {seeds:,} seeds, after "
            "tuning on up to {:,} others{}."
        ).format(self._account, GROWTH * self.settings["tune_seeds"], conditions, **self.settings)
        self.horizon_is_given = horizon is not None
        noise = (context or model).noise
        self._table: dict[str, Any] = {"kind": "GivenMeans" if context is None else "Contextual"}
        self._table["family"] = (
            {"kind": "Gaussian", "sigma": noise**0.5} if items.has_amounts else type(items.family).__name__
        )
        if isinstance(items.family, Poisson) and noise > 1:
            self._table["overdispersion"] = noise
        self._table |= feedback
        self._candidates = candidates(model, items.n_items, n_features(items))

    def environment(self, without: int | None = None) -> Environment:
        """The items. A copy of the median one takes the place of one that is left out, so the code is the same."""
        arrays = self._arrays
        if without is not None:
            rows = np.arange(self._items.n_items)
            rows[without] = np.argsort(arrays["means"])[len(rows) // 2]
            arrays = {name: array if name == "theta" else array[rows] for name, array in arrays.items()}
        return Entry("environment", self._table | arrays, Path()).build({})

    def outlier(self) -> int | None:
        """The best item, if it is one of many and far ahead of the rest, so that the ranking may hang on it."""
        means = self._arrays.get("means", [])
        if len(means) < _MANY_ITEMS:
            return None
        second, first = np.sort(means)[-2:]
        return int(means.argmax()) if first - second > _FAR_AHEAD * (first - means.mean()) else None

    def policies(self) -> dict[str, Policy | Candidates]:
        """By label, each policy, or the points of its grid if it is still to be tuned."""
        return {label: Entry("policy", table, Path()).policy(label, {}) for label, table in self._candidates.items()}

    def study_files(self) -> dict[str, bytes]:
        """By name, a study file that describes the same objects, and the arrays that it names."""
        env = self._table | {keyword: {"file": f"inputs/{keyword}.npy"} for keyword in self._arrays}
        inputs = {env[keyword]["file"]: io.BytesIO() for keyword in self._arrays}
        for file, array in zip(inputs.values(), self._arrays.values(), strict=True):
            np.save(file, array)
        study = {
            "description": f"Policies for {self._items.reward_name!r}. The truth: {self._account}",
            **self.settings,
            "environments": {ENVIRONMENT: env},
            "policies": self._candidates,
        }
        return {STUDY: tomli_w.dumps(study).encode(), **{name: file.getvalue() for name, file in inputs.items()}}


def candidates(model: Model, n_items: int, dim: int) -> dict[str, dict[str, Any]]:
    """Tables of a study file, by label. Each has a grid of scales, whose middle is a fair guess."""

    def grid(kind: str, middle: float, step: float, **fixed: float) -> dict[str, Any]:
        values = [float(f"{middle * step**power:.2g}") for power in range(-2, 3)]
        return {"kind": kind, "scale": {"tune": values}, **fixed}

    if isinstance(model.family, Gaussian):
        # A Gaussian's coefficients are in the reward's units, so the prior on them must be too.
        size = model.pooled**2 + model.noise + model.observed.var()
        ridge = {"ridge": float(f"{1 / size:.2g}")}
        scale = 1.0
    else:
        ridge = {}
        scale = model.noise**0.5
    found = {
        EVEN: {"kind": "Uniform"},
        "UCB (no features)": grid("UCB", 0.35, 2.5, sigma=float(f"{model.reward_spread:.2g}")),
    }
    if isinstance(model.family, Bernoulli) and n_items <= _BETA_ITEMS:
        found["Beta-TS (no features)"] = grid("BetaTS", 0.5, 1.7)
    if dim > 1:
        found["sGLM-PHE"] = grid("SGLMPHE", scale, 2.5, **ridge)
        found["GLM-FPL"] = grid("GLMFPL", model.reward_spread, 2.5, **ridge)
        found["GLM-TSL"] = grid("GLMTSL", scale, 2.5, **ridge)
        found["epsilon-greedy"] = grid("EpsilonGreedy", 0.06, 3, **ridge)
    return found


def untuned(model: Model, n_items: int, dim: int) -> dict[str, Policy]:
    """The candidates, in the middle of their grids. Tuning them on a log that is replayed would flatter them."""
    entries = {label: Entry("policy", table, Path()) for label, table in candidates(model, n_items, dim).items()}
    return {
        label: one.build({key: grid[2] for key, grid in one.grids["tune"].items()}) for label, one in entries.items()
    }
