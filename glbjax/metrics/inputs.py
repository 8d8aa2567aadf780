"""The forms that users may give metrics in."""

from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
from jaxtyping import ArrayLike

from glbjax import validation
from glbjax.metrics import standard
from glbjax.protocol import InputError, Metric, Step
from glbjax.protocol.metric import WITHIN_JUMP

Metrics = Mapping[str, Metric | Callable[[Step], ArrayLike]]

RESERVED = {
    *standard.NAMES,
    # The Dataset's other variables, and its dimensions.
    *("failed_fits", "first_failure", "failure_cause", "best_arm_share", "refits_so_far"),
    *("seconds", "compile_seconds", "missing", "spared", "skipped"),
    *("stopping", "stopping_time", "stopped", "named", "correct"),
    *("environment", "policy", "seed", "t", "arm", "feature"),
    # A block's file uses these itself.
    *("label", "file", "allow_pickle"),
}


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
