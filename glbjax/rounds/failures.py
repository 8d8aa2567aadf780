"""Counts what goes wrong in a run, and keeps the first round that did and why."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from glbjax._backend.batching import when
from glbjax.protocol import Failure, History, Step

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
    """Whether the family can give the reward, which in a jump is the sum of several."""
    low, high = step.problem.family.reward_range
    return jnp.isfinite(step.reward) & (step.reward >= low * step.count) & (step.reward <= high * step.count)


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
