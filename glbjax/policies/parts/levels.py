"""Elimination over levels that each keep their own data."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from glbjax.protocol import ArmSet, Decision


def numbered(count: int) -> Array:
    """The numbers of that many levels, from 1. There is at least one."""
    return jnp.arange(1, max(1, count) + 1, dtype=jnp.int32)


class Level(NamedTuple):
    """What the levels say of a round's arms. Each array has the levels on its first axis."""

    number: Array
    widths: Array
    scores: Array
    narrow: Array
    """Once no width is above this, the best score is played."""


class _Descent(NamedTuple):
    """How far the choice has got, on its way down the levels."""

    active: Array
    """The arms that are left."""
    scores: Array
    store: Array
    """The level that will store the reward; 0 for none."""
    decided: Array


def _descend(so_far: _Descent, level: Level) -> tuple[_Descent, None]:
    width = jnp.where(so_far.active, level.widths, -jnp.inf)
    score = jnp.where(so_far.active, level.scores, -jnp.inf)
    exploit = width.max() <= level.narrow
    explore = ~exploit & ~(width.max() <= 2.0**-level.number)
    after = _Descent(
        active=score >= score.max() - 2.0 ** (1 - level.number),
        scores=jnp.where(so_far.decided, so_far.scores, jnp.where(exploit, score, width)),
        store=jnp.where(explore & ~so_far.decided, level.number, so_far.store),
        decided=so_far.decided | exploit | explore,
    )
    return after, None


def decide(levels: Level, arms: ArmSet, key: PRNGKeyArray) -> Decision:
    """The choice, with the level that is to store its reward as the memo, or 0 for none.

    Level j plays the widest arm that is left, if that is wider than 2^-j. Otherwise it drops the arms whose scores
    are more than 2^(1 - j) below the best, and hands the rest on.
    """
    first = _Descent(arms.available, jnp.zeros(len(arms.rows)), jnp.zeros((), jnp.int32), jnp.zeros((), bool))
    last, _ = lax.scan(_descend, first, levels)
    return Decision(arm=arms.argmax(last.scores, key), memo=last.store)
