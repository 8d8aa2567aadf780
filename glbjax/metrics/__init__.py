"""Quantities to record over all the seeds of a run. `glbjax.protocol.Metric` is the base for writing another."""

from glbjax.metrics.estimation_error import EstimationError
from glbjax.metrics.pulls import Pulls
from glbjax.metrics.reward import Reward
from glbjax.metrics.simple_regret import SimpleRegret
from glbjax.metrics.smallest_eigenvalue import SmallestEigenvalue

__all__ = ["EstimationError", "Pulls", "Reward", "SimpleRegret", "SmallestEigenvalue"]
