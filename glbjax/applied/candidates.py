"""The policies worth trying on a table, with grids that follow the size of its rewards."""

from typing import Any

from glbjax.applied.models.glm import Model
from glbjax.families import Bernoulli, Gaussian

EVEN = "even split"
_BETA_ITEMS = 100
"""With more items than this, `BetaTS` would take longer than all the rest together."""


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
