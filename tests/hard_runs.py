"""Runs on changing arms that are hard on a summary of the rows."""

from typing import NamedTuple

import numpy as np
from reference import MODELS, Model

import glbjax as gb

HORIZON = 4000
CHECKED = np.unique(np.geomspace(8, HORIZON - 1, 120).astype(int))
"""The numbers of rows at which a run is compared with an independent solver."""


class HardRun(NamedTuple):
    model: Model
    arms: np.ndarray
    theta: np.ndarray

    @property
    def bound(self):
        return float(np.linalg.norm(self.theta) + 1)

    @property
    def env(self):
        return gb.envs.ArmSequence(self.arms, self.theta, self.model.family, self.bound)


def hard_run(name, dim):
    """In each round the second three arms nearly tie with the first three."""
    rng = np.random.default_rng(dim)
    arms = rng.uniform(-1, 1, (HORIZON, 3, dim)) / np.sqrt(dim)
    direction = np.cos(np.arange(dim) + 0.5)
    theta = 2 * direction / np.linalg.norm(direction)
    if name == "large norm":
        theta *= 6
    elif name == "long and skewed":
        arms[..., 0] = 4 * rng.beta(0.3, 3, (HORIZON, 3))
        arms[..., -1] *= 0.1
        theta /= 2
    elif name == "shifted half way":
        arms[: HORIZON // 2, :, 0] *= 0.02
        arms[HORIZON // 2 :, :, 0] += 1.5
    elif name == "separable":
        arms[..., 0] = rng.choice([-1.0, 1.0], (HORIZON, 1))
        theta[0] = 14
    elif name == "rare clicks":
        arms[..., 0] = 1
        theta = np.r_[np.log(1e-3), theta[1:] / 4]
    twins = arms * (1 + 10 ** rng.uniform(-3.5, -1, (HORIZON, 3, 1)) * rng.normal(size=arms.shape))
    return HardRun(MODELS.get(name, MODELS["Bernoulli"]), np.concatenate([arms, twins], axis=1), theta)


NAMES = [*MODELS, "large norm", "long and skewed", "shifted half way", "separable", "rare clicks"]
