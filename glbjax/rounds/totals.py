"""The metrics of one seed: their totals, and the values that are read from them."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from glbjax import validation
from glbjax.errors import InputError, Refusal
from glbjax.metrics import standard
from glbjax.protocol import Metric, Step
from glbjax.protocol.metric import measures
from glbjax.rounds.states import kept_alike, strong_types

Totals = dict[str, Any]
"""By the metric's name. One that the policy cannot give is absent."""

_OF_ANY_FORM = {"state", "diagnostics", "decision", "confidence_set", "env_state"}
"""The parts of a step whose form differs between policies, or between environments."""


def start_totals(metrics: Mapping[str, Metric], example: Step, reasons: dict[str, str]) -> Totals:
    """The totals before round 1. Each metric is tried on the example, and `reasons` gets why one cannot be given."""
    totals = {}
    for name, metric in metrics.items():
        try:
            totals[name] = _first_total(name, metric, example)
        except Refusal as refusal:
            reasons[name] = str(refusal)
        except Exception as error:
            _refuse_misspelling(name, error)
            if name in standard.NAMES or not _asks_for_what_is_absent(name, metric, example):
                error.add_note(f"while tracing the metric {name!r}")
                raise
            reasons[name] = f"{type(error).__name__}: {error}"
    return totals


class _Watched:
    """Stands in for a step, and notes which of its parts are read."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self.read: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        self.read.add(name)
        return getattr(self._step, name)


def _asks_for_what_is_absent(name: str, metric: Metric, example: Step) -> bool:
    """Whether a metric fails as `step.state.history` does for a policy with another state, and not by a mistake."""
    watched: Any = _Watched(example)
    try:
        _first_total(name, metric, watched)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        return False
    except (LookupError, AttributeError, TypeError) as error:
        misspelt_function = isinstance(getattr(error, "obj", None), ModuleType)
        return bool(watched.read & _OF_ANY_FORM) and not misspelt_function
    except Exception:
        return False
    return False


def _refuse_misspelling(name: str, error: Exception) -> None:
    if isinstance(error, AttributeError) and isinstance(error.obj, Step):
        known = [part for part in dir(error.obj) if not part.startswith("_")]
        advice = validation.suggestion(error.name, known)
        raise InputError(f"metric {name!r} reads step.{error.name}, which does not exist. {advice}") from None


def _first_total(name: str, metric: Metric, example: Step) -> Any:
    total = strong_types(metric.init(example.problem))
    after = jax.eval_shape(lambda: strong_types(metric.update(total, example)))
    if jax.tree.structure(total) == jax.tree.structure(after):  # type: ignore[operator]
        total = jax.tree.map(_widened, total, after)
    jax.eval_shape(lambda: updated({name: metric}, {name: total}, example))
    jax.eval_shape(lambda: reading(name, metric, total, example))
    return total


def _widened(first: Array, later: jax.ShapeDtypeStruct) -> Array:
    """Lets a total start from a plain 0."""
    if first.ndim == 0 and jnp.issubdtype(first.dtype, jnp.number):
        return jnp.full(later.shape, first, later.dtype)
    return first


def updated(metrics: Mapping[str, Metric], totals: Totals, step: Step) -> Totals:
    return {
        name: kept_alike(
            f"the update of metric {name!r}", total, strong_types(metrics[name].update(total, step)), "total"
        )
        for name, total in totals.items()
    }


def reading(name: str, metric: Metric, total: Any, step: Step | None) -> Array:
    """A metric's value. Only one that overrides `measure` needs the step."""
    value = metric.measure(total, step) if step is not None and measures(metric) else metric.read(total)
    if value is None:
        raise Refusal("it gave None")
    if isinstance(value, Mapping | str):
        raise InputError(f"metric {name!r} must give a number or an array, got {type(value).__name__}")
    return strong_types(jnp.asarray(value))
