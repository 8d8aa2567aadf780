"""The parts for writing a policy, an environment, a family or a metric."""

from glbjax._backend import keys as keys
from glbjax._backend.arithmetic import RunningSum
from glbjax._backend.batching import when
from glbjax.errors import InputError, Refusal
from glbjax.families import samplers as samplers
from glbjax.families.base import Family
from glbjax.protocol.actions import ActionKind, Combinations, SingleArm
from glbjax.protocol.arms import Arm, ArmSet, Ball, FiniteArms
from glbjax.protocol.assortments import Assortment
from glbjax.protocol.choices import Choice
from glbjax.protocol.environment import Environment, Instance, Movable, Wrapper
from glbjax.protocol.history import History
from glbjax.protocol.lists import RankedList
from glbjax.protocol.matrices import Gram, solve, widths
from glbjax.protocol.metric import Metric, Step
from glbjax.protocol.outcomes import MultiOutcome
from glbjax.protocol.pairs import Duel, Pairs
from glbjax.protocol.policy import Policy
from glbjax.protocol.problem import Problem
from glbjax.protocol.records import Decision, Failure, Feedback, Observation
from glbjax.protocol.scope import Rule, Scope
from glbjax.protocol.sets import Ellipsoid, SublevelSet
from glbjax.protocol.slates import Slate
from glbjax.protocol.warmup import Warmup
from glbjax.solvers.kernels.linalg import draw_normal
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.solve import Estimate, Status

__all__ = [
    "ActionKind",
    "Arm",
    "ArmSet",
    "Assortment",
    "Ball",
    "Choice",
    "Combinations",
    "Decision",
    "Duel",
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
    "MultiOutcome",
    "Observation",
    "Pairs",
    "Policy",
    "Problem",
    "RankedList",
    "Refusal",
    "Rows",
    "Rule",
    "RunningSum",
    "Scope",
    "SingleArm",
    "Slate",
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
