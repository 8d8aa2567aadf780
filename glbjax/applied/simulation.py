"""The simulation of a table's items: as objects to run, and as a study file that repeats the run."""

import io
from typing import Any

import numpy as np
import tomli_w

from glbjax import policies
from glbjax._backend import machine
from glbjax.applied.candidates import candidates
from glbjax.applied.tables.items import Items
from glbjax.applied.tables.model import Model
from glbjax.core.environment import Environment
from glbjax.core.policy import Policy
from glbjax.envs import Delayed, Drifting, GivenMeans
from glbjax.experiments.choosing import Candidates
from glbjax.experiments.sweeps import keywords, points

STUDY = "study.toml"
ENVIRONMENT = "items"
"""The label of the one environment."""
TRUTHS = {
    "posterior": "each seed draws the items' true means from an empirical-Bayes posterior, shrunk toward the fit",
    "fitted": "the fitted model, which favours the policies that use the features",
    "observed": "the observed means, which take the luck in the data for real differences",
}


def _settings(items: Items, horizon: int | None, seeds: int | None, seed: int) -> dict[str, Any]:
    """The keywords of the experiment. The defaults are smaller where a round costs more, so a run takes minutes."""
    n_items, dim = items.encoding.arms.shape
    work = n_items * dim * (dim + 20)
    if work <= 15_000:
        usual_seeds = 256
    elif work <= 40_000:
        usual_seeds = 128
    else:
        usual_seeds = 64
    if work <= 80_000:
        usual_horizon = 10_000
    elif work <= 160_000:
        usual_horizon = 5000
    else:
        usual_horizon = 2000
    seeds = seeds or usual_seeds
    settings: dict[str, Any] = {
        "horizon": horizon or usual_horizon,
        "seeds": seeds,
        "tune_seeds": max(seeds // 2, 8),
        "seed": seed,
        "block_size": {machine.CPU: 64 if usual_seeds == 256 else 32},
    }
    if items.family == "Gaussian":
        settings["precision"] = "float64"  # amounts may be large beside their differences
    return settings


def _npy(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


class Simulation:
    """What `gb.compare` plays.

    Attributes:
        settings: The keywords of the experiment, apart from its environment and policies.
        as_fitted: Whether the posterior was asked for, and came out as the fit itself.
    """

    def __init__(
        self,
        items: Items,
        model: Model,
        *,
        truth: str,
        feedback: dict[str, Any],
        horizon: int | None,
        seeds: int | None,
        seed: int,
    ) -> None:
        """`feedback` holds keywords of `Drifting` and `Delayed`. The others are those of `gb.compare`."""
        self._items = items
        self._model = model
        self._truth = truth
        self._feedback = feedback
        self.settings = _settings(items, horizon, seeds, seed)

        evidence = None
        if truth == "posterior":
            means, evidence = model.posterior()
        elif truth == "fitted":
            means = model.fitted
        else:
            means = model.observed
        self.as_fitted = truth == "posterior" and evidence is None
        arms = np.ascontiguousarray(items.encoding.arms)
        self._arrays: dict[str, Any] = {"arms": arms, "means": means, "theta": model.theta}
        if evidence is not None:
            self._arrays["evidence"] = evidence
        self._overdispersion: dict[str, Any] = {}
        if items.family != "Gaussian" and model.noise > 1:
            self._overdispersion["overdispersion"] = model.noise
        self._candidates = candidates(model, arms)

    def environment(self) -> Environment:
        """The items, under the feedback that was asked for."""
        env: Environment = GivenMeans(family=self._model.family, **self._overdispersion, **self._arrays)
        for wrapper in (Drifting, Delayed):
            own = {key: value for key, value in self._feedback.items() if key in keywords(wrapper)}
            if own:
                env = wrapper(env, **own)
        return env

    def policies(self) -> dict[str, Policy | Candidates]:
        """By label, each policy, or the points of its grid if it is still to be tuned."""
        found: dict[str, Policy | Candidates] = {}
        for label, table in self._candidates.items():
            kind = getattr(policies, table["kind"])
            fixed = {key: value for key, value in table.items() if key not in ("kind", "scale")}
            if "scale" in table:
                grid = points(label, {"scale": table["scale"]["tune"]})
                found[label] = Candidates({name: kind(**fixed, **point) for name, point in grid.items()})
            else:
                found[label] = kind(**fixed)
        return found

    def study_files(self) -> dict[str, bytes]:
        """By name, a study file that describes the same objects, and the arrays that it names."""
        env: dict[str, Any] = {"kind": "GivenMeans", "family": self._items.family}
        if self._items.family == "Gaussian":
            env["family"] = {"kind": "Gaussian", "sigma": self._model.noise**0.5}
        env |= self._overdispersion | self._feedback
        inputs = {}
        for keyword, array in self._arrays.items():
            name = f"inputs/{keyword}.npy"
            env[keyword] = {"file": name}
            inputs[name] = _npy(array)
        study = {
            "description": f"Policies for {self._items.reward_name!r}. The truth: {TRUTHS[self._truth]}",
            **self.settings,
            "environments": {ENVIRONMENT: env},
            "policies": self._candidates,
        }
        return {STUDY: tomli_w.dumps(study).encode(), **inputs}
