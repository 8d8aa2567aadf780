"""Quantities to record over all the seeds of a run. `glbjax.protocol.Metric` is the base for writing another."""

from glbjax.metrics.extra import EstimationError, Pulls, Reward, SimpleRegret, SmallestEigenvalue

__all__ = ["EstimationError", "Pulls", "Reward", "SimpleRegret", "SmallestEigenvalue"]
