"""What is kept of each step: the metrics' totals, their values within a jump, and what has gone wrong."""

import functools
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from glbjax._backend.batching import when
from glbjax.errors import InputError, Refusal, suggestion
from glbjax.metrics import standard
from glbjax.protocol import Failure, History, Metric, Step
from glbjax.protocol.metric import measures
from glbjax.rounds.steps import kept_alike, strong_types

Totals = dict[str, Any]
"""By the metric's name. One that the policy cannot give is absent."""

_OF_ANY_FORM = {"state", "diagnostics", "decision", "confidence_set", "env_state"}
"""The parts of a step whose form differs between policies, or between environments."""


def start_totals(metrics: Mapping[str, Metric], example: Step) -> tuple[Totals, dict[str, str]]:
    """The totals before round 1. Each metric is tried on the example, and one that cannot be given gets a reason."""
    totals = {}
    reasons = {}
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
    return totals, reasons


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
        advice = suggestion(error.name, known)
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


_SMALL = 1024
_PERIOD = 64
"""An array of the state with more than `_SMALL` entries is looked at only once in this many steps, and in the last."""


WHAT_HAPPENED = {
    Failure.FIT: "a fit did not converge",
    Failure.STATE: "the policy's state was no longer finite",
    Failure.SCORE: "a score was NaN",
    Failure.ARM: "the arm was not on offer",
    Failure.REWARD: "the reward was not finite, or not one that the family can give",
}


def _watched(state: Any) -> list[Array]:
    """The real arrays of a state. A history is left out: a bad reward is reported by itself."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, History))
    return [node for node in nodes if not isinstance(node, History) and jnp.issubdtype(node.dtype, jnp.floating)]


def _damage(array: Array) -> Array:
    """2 if it holds a NaN, else 1 if it holds +inf, else 0. A -inf is the usual way to rule an arm out."""
    levels = jnp.where(jnp.isnan(array), jnp.int32(2), (array == jnp.inf).astype(jnp.int32))
    return levels.max(initial=0)


def _is_possible(step: Step) -> Array:
    """Whether the outcome is finite, and within the family's range if it is made of rewards. A jump sums several."""
    outcome = step.outcome
    if step.problem.action.outcome_shape is None:
        return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves((outcome, step.reward))]).all()
    low, high = step.problem.family.reward_range
    is_in_range = (outcome >= low * step.count) & (outcome <= high * step.count)
    is_unseen = step.problem.action.counts(step.feedback) == 0
    return (jnp.isfinite(outcome) & (is_in_range | is_unseen)).all()


def _any_worse(pairs: list[tuple[Array, Array]]) -> Array:
    worse = (_damage(array) > at_start for array, at_start in pairs)
    return functools.reduce(jnp.logical_or, worse, jnp.zeros((), bool))


class Failures(NamedTuple):
    """What has gone wrong so far."""

    failed_fits: Array
    first_round: Array
    """0 if none has."""
    cause: Array
    damage_at_start: list[Array]

    @staticmethod
    def none(state: Any) -> "Failures":
        zero = jnp.zeros((), jnp.int32)
        return Failures(zero, jnp.zeros((), int), zero, [_damage(array) for array in _watched(state)])

    def named(self) -> dict[str, Array]:
        """Under the Dataset's names."""
        return {"failed_fits": self.failed_fits, "first_failure": self.first_round, "failure_cause": self.cause}

    def after(self, step: Step, number: Array, failed_solves: Array, is_last: Array) -> "Failures":
        """The record after step number `number`. A bad state counts in `failed_fits` once, if nothing else has."""
        faults = {
            Failure.FIT: failed_solves > 0,
            Failure.STATE: self._state_is_damaged(step.state, (number % _PERIOD == 0) | is_last),
            Failure.SCORE: jnp.logical_not(step.arm.valid),
            Failure.ARM: ~jnp.isfinite(step.regret),
            Failure.REWARD: ~_is_possible(step),
        }
        cause = jnp.zeros((), jnp.int32)
        for kind, found in reversed(faults.items()):
            cause = jnp.where(found, int(kind), cause)
        is_first = (self.cause == 0) & (cause != 0)
        unsound = is_first | faults[Failure.SCORE] | faults[Failure.ARM] | faults[Failure.REWARD]
        return self._replace(
            failed_fits=self.failed_fits + jnp.maximum(failed_solves, unsound),
            first_round=jnp.where(is_first, step.t, self.first_round),
            cause=jnp.where(is_first, cause, self.cause),
        )

    def _state_is_damaged(self, state: Any, thorough: Array) -> Array:
        pairs = list(zip(_watched(state), self.damage_at_start, strict=True))
        damaged = _any_worse([pair for pair in pairs if pair[0].size <= _SMALL])
        large = [pair for pair in pairs if pair[0].size > _SMALL]
        if not large:
            return damaged
        return when(thorough, lambda: damaged | _any_worse(large), damaged)


def at_rounds(rounds: Any, rule: str, played: tuple[Any, Any], readings: tuple[Any, Any], library: ModuleType) -> Any:
    """A metric's values at some rounds, from its values around one seed's jumps.

    Args:
        rounds: The rounds, which these jumps cover.
        rule: The metric's rule within a jump.
        played: The rounds that had been played before each jump, and after it.
        readings: The metric before each jump, and after it. The rule "after" needs only the second.
        library: NumPy or `jax.numpy`.
    """
    began, ended = played
    jump = library.minimum(library.searchsorted(ended, rounds), len(ended) - 1)
    after = readings[1][jump].astype(float)
    if rule == "after":
        return after
    inside = readings[0][jump].astype(float)
    along_rounds = (-1,) + (1,) * (after.ndim - 1)
    done = (rounds - began[jump]).reshape(along_rounds)
    length = (ended[jump] - began[jump]).reshape(along_rounds)
    if rule == "linear":
        inside = inside + (after - inside) / length * done
    return library.where(done == length, after, inside)
