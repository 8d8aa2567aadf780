"""Figures. Each function returns matplotlib axes, and takes `ax`, `width` and the like as `regret` does."""

from glbjax.analysis.curves import curve, difference, radius, refits, regret, stopping
from glbjax.analysis.outcomes import cost, distribution
from glbjax.analysis.sets import confidence_set
from glbjax.analysis.swept import heatmap, sweep

__all__ = [
    "confidence_set",
    "cost",
    "curve",
    "difference",
    "distribution",
    "heatmap",
    "radius",
    "refits",
    "regret",
    "stopping",
    "sweep",
]
