"""`gb.Agent`: a policy that is stepped by hand."""

from glbjax.agent.live import Agent, Choice

__all__ = ["Agent", "Choice"]
