"""The simulation of a table's items: as objects to run, and as a study file that repeats the run."""

import io
import math
from typing import Any

import numpy as np
import tomli_w

from glbjax import policies
from glbjax._backend import machine
from glbjax.applied.candidates import candidates
from glbjax.applied.models.context import ContextModel
from glbjax.applied.models.glm import Model
from glbjax.applied.tables.data import Items
from glbjax.core.environment import Environment
from glbjax.core.policy import Policy
from glbjax.envs import Contextual, Delayed, Drifting, GivenMeans
from glbjax.experiments.choosing import Candidates
from glbjax.experiments.sweeps import keywords, points
from glbjax.families import Poisson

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


def _npy(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def _given_means(items: Items, model: Model, truth: str) -> dict[str, Any]:
    """The arrays of `GivenMeans`."""
    evidence = None
    if truth == "posterior":
        means, evidence = model.posterior()
    elif truth == "fitted":
        means = model.fitted
    else:
        means = model.observed
    arrays = {"arms": np.ascontiguousarray(items.encoding.arms), "means": means, "theta": model.theta}
    if evidence is not None:
        arrays["evidence"] = evidence
    return arrays


class Simulation:
    """What `gb.compare` plays.

    Attributes:
        settings: The keywords of the experiment, apart from its environment and policies.
        account: What is taken as the truth, in words.
    """

    def __init__(
        self,
        items: Items,
        model: Model,
        context: ContextModel | None = None,
        *,
        truth: str,
        feedback: dict[str, Any],
        horizon: int | None,
        seeds: int | None,
        seed: int,
    ) -> None:
        """`feedback` holds keywords of `Drifting` and `Delayed`. The others are those of `gb.compare`."""
        self._items = items
        self._model = context or model
        self._feedback = feedback
        self.settings = _settings(items, horizon, seeds, seed)
        self._kind: Any = GivenMeans if context is None else Contextual
        if context is None:
            self._arrays = _given_means(items, model, truth)
            self.account = TRUTHS[truth]
            if truth == "posterior" and "evidence" not in self._arrays:
                self.account = "the fit itself, since the items differ from it by no more than chance (empirical-Bayes)"
        else:
            self._arrays = {"contexts": context.contexts, "coefficients": context.effects}
            if truth == "posterior":
                self._arrays["uncertainty"] = context.uncertainty
            self.account = CONTEXT_TRUTHS[truth]
        self._overdispersion: dict[str, Any] = {}
        if isinstance(items.family, Poisson) and self._model.noise > 1:
            self._overdispersion["overdispersion"] = self._model.noise
        self._candidates = candidates(model, items.n_items, n_features(items))

    def environment(self) -> Environment:
        """The items, under the feedback that was asked for."""
        return self._wrapped(self._arrays)

    def _wrapped(self, arrays: dict[str, Any]) -> Environment:
        env: Environment = self._kind(family=self._model.family, **self._overdispersion, **arrays)
        for wrapper in (Drifting, Delayed):
            own = {key: value for key, value in self._feedback.items() if key in keywords(wrapper)}
            if own:
                env = wrapper(env, **own)
        return env

    def outlier(self) -> int | None:
        """The best item, if it is one of many and far ahead of the rest, so that the ranking may hang on it."""
        means = self._arrays.get("means", [])
        if len(means) < _MANY_ITEMS:
            return None
        second, first = np.sort(means)[-2:]
        return int(means.argmax()) if first - second > _FAR_AHEAD * (first - means.mean()) else None

    def environment_without(self, item: int) -> Environment:
        """The environment with a copy of the median item in that one's place, so that its code is the same."""
        rows = np.arange(self._items.n_items)
        rows[item] = np.argsort(self._arrays["means"])[len(rows) // 2]
        return self._wrapped({name: array if name == "theta" else array[rows] for name, array in self._arrays.items()})

    def policies(self) -> dict[str, Policy | Candidates]:
        """By label, each policy, or the points of its grid if it is still to be tuned."""
        found: dict[str, Policy | Candidates] = {}
        for label, table in self._candidates.items():
            kind = getattr(policies, table["kind"])
            fixed = {key: value for key, value in table.items() if key not in ("kind", "scale")}
            if "scale" in table:
                grid = points(label, {"scale": table["scale"]["tune"]})
                found[label] = Candidates({name: kind(**fixed, **point) for name, point in grid.items()}, kind(**fixed))
            else:
                found[label] = kind(**fixed)
        return found

    def study_files(self) -> dict[str, bytes]:
        """By name, a study file that describes the same objects, and the arrays that it names."""
        env: dict[str, Any] = {"kind": self._kind.__name__, "family": type(self._items.family).__name__}
        if self._items.has_amounts:
            env["family"] = {"kind": "Gaussian", "sigma": self._model.noise**0.5}
        env |= self._overdispersion | self._feedback
        inputs = {}
        for keyword, array in self._arrays.items():
            name = f"inputs/{keyword}.npy"
            env[keyword] = {"file": name}
            inputs[name] = _npy(array)
        study = {
            "description": f"Policies for {self._items.reward_name!r}. The truth: {self.account}",
            **self.settings,
            "environments": {ENVIRONMENT: env},
            "policies": self._candidates,
        }
        return {STUDY: tomli_w.dumps(study).encode(), **inputs}
