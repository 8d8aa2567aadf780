"""The metrics that every run records, the Dataset's own variables, and the forms that users give metrics in."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from glbjax import validation
from glbjax.protocol import InputError, Metric, Problem, RunningSum, Step
from glbjax.protocol.metric import WITHIN_JUMP


class Regret(Metric):
    """The cumulative pseudo-regret."""

    within_jump = "linear"

    def init(self, problem: Problem) -> RunningSum:
        return RunningSum.zeros()

    def update(self, total: RunningSum, step: Step) -> RunningSum:
        return total.add(step.regret * step.count)

    def read(self, total: RunningSum) -> Array:
        return total.value


class Refits(Metric):
    """The steps in which the policy made a new estimate."""

    within_jump = "after"

    def init(self, problem: Problem) -> Array:
        return jnp.zeros((), jnp.int32)

    def update(self, total: Array, step: Step) -> Array:
        return total + step.refitted


class Looks(Metric):
    """The steps before which the policy was handed new data."""

    final_only = True
    within_jump = "after"

    def init(self, problem: Problem) -> Array:
        return jnp.zeros((), jnp.int32)

    def update(self, total: Array, step: Step) -> Array:
        return total + step.looked


def final_rounds(horizon: int) -> int:
    """The length of the last tenth of a run."""
    return math.ceil(horizon / 10)


class BestRounds(Metric):
    """The rounds of the last tenth of the run in which a best arm was pulled."""

    early_rounds: ArrayLike
    """The rounds before the last tenth."""
    final_only = True

    def init(self, problem: Problem) -> Array:
        return jnp.zeros((), int)

    def update(self, total: Array, step: Step) -> Array:
        count = step.count.astype(int)
        last_round = step.t + count - 1
        late = jnp.clip(last_round - self.early_rounds, 0, count)
        return total + jnp.where(step.regret == 0, late, 0)


class Radius(Metric):
    """The radius of the policy's confidence set."""

    def measure(self, total: None, step: Step) -> Array:
        return jnp.asarray(step.confidence_set.radius, float)


class Escaped(Metric):
    """Whether theta* has been outside the policy's confidence set in any round."""

    final_only = True
    tests_sets = True

    def init(self, problem: Problem) -> Array:
        return jnp.zeros((), bool)

    def update(self, total: Array, step: Step) -> Array:
        return total | jnp.logical_not(step.confidence_set.contains(step.theta))


def of_run(horizon: int, coverage: bool) -> dict[str, Metric]:
    """The metrics that a run records beside the user's."""
    best_rounds = BestRounds(horizon - final_rounds(horizon))
    metrics = {"regret": Regret(), "refits": Refits(), "looks": Looks(), "best_rounds": best_rounds}
    return metrics | ({"radius": Radius(), "escaped": Escaped()} if coverage else {})


NAMES = tuple(of_run(1, coverage=True))
PAIRING = ("environment", "policy")
RUN = (*PAIRING, "seed")
CURVE = (*RUN, "t")


class Variable(NamedTuple):
    """One of the Dataset's own variables."""

    dimensions: tuple[str, ...]
    absent: Any
    """The value where there is none."""
    prefers: str | None = None
    setting: str | None = None
    """The setting that adds it; None if every Dataset has it."""


VARIABLES = {
    "regret": Variable(CURVE, math.nan, "least"),
    "failed_fits": Variable(RUN, 0, "least"),
    "first_failure": Variable(RUN, 0),
    "failure_cause": Variable(RUN, 0),
    "refits": Variable(RUN, 0, "least"),
    "looks": Variable(RUN, 0, "least"),
    "best_arm_share": Variable(RUN, math.nan, "greatest"),
    "seconds": Variable(PAIRING, 0.0),
    "compile_seconds": Variable(PAIRING, 0.0),
    "radius": Variable(CURVE, math.nan, "least", "coverage"),
    "escaped": Variable(RUN, math.nan, "least", "coverage"),
    "refits_so_far": Variable(CURVE, math.nan, "least", "record_refits"),
    "stopping_time": Variable(RUN, math.nan, "least", "identify"),
    "stopped": Variable(RUN, False, "greatest", "identify"),
    "named": Variable(RUN, -1, None, "identify"),
    "correct": Variable(RUN, False, "greatest", "identify"),
}
MARKS = {"missing": RUN, "spared": RUN, "skipped": PAIRING}
"""The variables that mark the runs that were not played, with their dimensions."""
STOPPING = "stopping"
"""The name of the metric of `gb.identify`."""

Metrics = Mapping[str, Metric | Callable[[Step], ArrayLike]]

_OF_BLOCK_FILES = ("label", "file", "allow_pickle")
RESERVED = {*NAMES, *VARIABLES, *MARKS, STOPPING, *CURVE, "arm", "feature", *_OF_BLOCK_FILES}


class Function(Metric):
    """A function of the step, which is read at the recorded rounds."""

    function: Callable[[Step], ArrayLike] = eqx.field(static=True)

    def measure(self, total: None, step: Step) -> ArrayLike:
        return self.function(step)


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or not name or not name.isprintable() or name != name.strip() or "/" in name:
        raise InputError(f"a metric's name must be printable text, with no slash and no space at an end, got {name!r}")
    if name in RESERVED:
        raise InputError(f"the results use the name {name!r} themselves; give the metric another")


def _as_metric(name: str, value: Any) -> Metric:
    if isinstance(value, type):
        raise InputError(f"metric {name!r} is the class {value.__name__}: call it, as in {value.__name__}()")
    if isinstance(value, Metric):
        validation.choice(f"within_jump of metric {name!r}:", value.within_jump, WITHIN_JUMP)
        return value
    if callable(value):
        return Function(value)
    raise InputError(f"metric {name!r} must be a Metric or a function of the step, got {type(value).__name__}")


def checked_metrics(given: Any) -> dict[str, Metric]:
    """The metrics by name, with each function made into one."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError(
            'metrics must be a mapping from names to metrics, such as {"error": gb.metrics.EstimationError()}, '
            f"got {type(given).__name__}"
        )
    for name in given:
        _check_name(name)
    return {name: _as_metric(name, value) for name, value in given.items()}
