"""The parts for writing a policy, an environment, a family or a metric."""

from glbjax._backend.batching import when
from glbjax.core.arms import Arm, ArmSet, Ball, FiniteArms
from glbjax.core.environment import Environment, Instance, Movable, Wrapper
from glbjax.core.history import History
from glbjax.core.matrices import Gram, solve, widths
from glbjax.core.metric import Metric, Step
from glbjax.core.pairs import Pairs
from glbjax.core.policy import Policy
from glbjax.core.problem import Problem
from glbjax.core.records import Decision, Feedback, Observation
from glbjax.core.scope import Rule, Scope
from glbjax.core.sets import Ellipsoid
from glbjax.families.base import Family
from glbjax.policies.parts.warmup import Warmup
from glbjax.rounds.failures import Failure
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.kernels.linalg import draw_normal
from glbjax.solvers.kernels.rows import Rows

__all__ = [
    "Arm",
    "ArmSet",
    "Ball",
    "Decision",
    "Ellipsoid",
    "Environment",
    "Estimate",
    "Failure",
    "Family",
    "Feedback",
    "FiniteArms",
    "Gram",
    "History",
    "Instance",
    "Metric",
    "Movable",
    "Observation",
    "Pairs",
    "Policy",
    "Problem",
    "Rows",
    "Rule",
    "Scope",
    "Step",
    "Warmup",
    "Wrapper",
    "draw_normal",
    "solve",
    "when",
    "widths",
]
