"""The policies worth trying on a table, with grids that follow the size of its rewards."""

from typing import Any

from glbjax.applied.models.glm import Model

EVEN = "even split"
_UCB = "UCB (no features)"
_BETA = "Beta-TS (no features)"
_WITH_FEATURES = ("sGLM-PHE", "GLM-FPL", "GLM-TSL", "epsilon-greedy")
_BETA_ITEMS = 100
"""With more items than this, `BetaTS` would take longer than all the rest together."""


def labels(family: str, n_items: int, dim: int) -> list[str]:
    """Those of the policies for items with `dim` features."""
    found = [EVEN, _UCB]
    if family == "Bernoulli" and n_items <= _BETA_ITEMS:
        found.append(_BETA)
    if dim > 1:
        found += _WITH_FEATURES
    return found


def candidates(model: Model, n_items: int, dim: int) -> dict[str, dict[str, Any]]:
    """Tables of a study file, by label. Each has a grid of scales, whose middle is a fair guess."""
    family = type(model.family).__name__

    def grid(kind: str, middle: float, step: float, **fixed: float) -> dict[str, Any]:
        values = [float(f"{middle * step**power:.2g}") for power in range(-2, 3)]
        return {"kind": kind, "scale": {"tune": values}, **fixed}

    if family == "Gaussian":
        # A Gaussian's coefficients are in the reward's units, so the prior on them must be too.
        size = model.pooled**2 + model.noise + model.observed.var()
        ridge = {"ridge": float(f"{1 / size:.2g}")}
        scale = 1.0
    else:
        ridge = {}
        scale = model.noise**0.5
    with_features = (
        grid("SGLMPHE", scale, 2.5, **ridge),
        grid("GLMFPL", model.reward_spread, 2.5, **ridge),
        grid("GLMTSL", scale, 2.5, **ridge),
        grid("EpsilonGreedy", 0.06, 3, **ridge),
    )
    every = {
        EVEN: {"kind": "Uniform"},
        _UCB: grid("UCB", 0.35, 2.5, sigma=float(f"{model.reward_spread:.2g}")),
        _BETA: grid("BetaTS", 0.5, 1.7),
        **dict(zip(_WITH_FEATURES, with_features, strict=True)),
    }
    return {label: every[label] for label in labels(family, n_items, dim)}
