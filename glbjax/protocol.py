"""The parts for writing a policy, an environment or a family."""

from glbjax._backend.batching import when
from glbjax.core.arms import Arm, Ball, FiniteArms
from glbjax.core.environment import Environment, Instance
from glbjax.core.history import History
from glbjax.core.policy import Policy
from glbjax.core.records import Decision, Feedback, Observation, Problem
from glbjax.families.base import Family
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.kernels.linalg import draw_normal

__all__ = [
    "Arm",
    "Ball",
    "Decision",
    "Environment",
    "Estimate",
    "Family",
    "Feedback",
    "FiniteArms",
    "History",
    "Instance",
    "Observation",
    "Policy",
    "Problem",
    "draw_normal",
    "when",
]
