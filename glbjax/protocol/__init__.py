"""The parts for writing a policy, an environment, a family or a metric."""

from glbjax._backend import keys as keys
from glbjax._backend.arithmetic import RunningSum
from glbjax._backend.batching import when
from glbjax.errors import InputError, Refusal
from glbjax.families import samplers as samplers
from glbjax.families.base import Family
from glbjax.protocol.arms import Arm, ArmSet, Ball, FiniteArms
from glbjax.protocol.environment import Environment, Instance, Movable, Wrapper
from glbjax.protocol.history import History
from glbjax.protocol.matrices import Gram, solve, widths
from glbjax.protocol.metric import Metric, Step
from glbjax.protocol.pairs import Pairs
from glbjax.protocol.policy import Policy
from glbjax.protocol.problem import Problem
from glbjax.protocol.records import Decision, Failure, Feedback, Observation
from glbjax.protocol.scope import Rule, Scope
from glbjax.protocol.sets import Ellipsoid, SublevelSet
from glbjax.protocol.warmup import Warmup
from glbjax.solvers.estimate import Estimate, Status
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
    "InputError",
    "Instance",
    "Metric",
    "Movable",
    "Observation",
    "Pairs",
    "Policy",
    "Problem",
    "Refusal",
    "Rows",
    "Rule",
    "RunningSum",
    "Scope",
    "Status",
    "Step",
    "SublevelSet",
    "Warmup",
    "Wrapper",
    "draw_normal",
    "solve",
    "when",
    "widths",
]
