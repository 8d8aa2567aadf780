"""The rounds of one seed, a whole repeated decision at a time."""

from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike

from glbjax.protocol import Decision, Observation
from glbjax.protocol.metric import jump_rule
from glbjax.rounds import totals
from glbjax.rounds.loop import Carry, Plan, Record, Run, Setup


class Before(NamedTuple):
    """How things stood before a jump."""

    played: Array
    readings: dict[str, Array]
    """Those of the metrics whose rule within a jump needs them."""


class JumpingRun(Run):
    """A run whose steps are decisions, not rounds. It needs float64, and records every step.

    The seeds of a block take their steps together, and so are in different rounds. One that has reached the horizon
    replays its last round, uncounted, until the others have too: masking its state instead would copy its history.
    """

    def _round(self, number: Array, played: Array) -> Array:
        return jnp.minimum(played + 1, self.last_round)

    def _pull(
        self, state: Any, env_state: Any, observation: Observation, decision: Decision, key: Array
    ) -> tuple[Array, Array]:
        wanted = jnp.asarray(self.policy.repeats(self.problem, state, decision), float)
        left = self.last_round - observation.t + 1
        count = jnp.fmax(jnp.minimum(jnp.floor(wanted), left), 1)
        reward = self.instance.pull_repeatedly(self.problem, env_state, decision.arm, count, key)
        assert reward is not None
        return reward, count

    def _steps(self, carry: Carry, done: Array, last: Array) -> Carry:
        return lax.fori_loop(done + 1, last + 1, self._step, carry)

    def _step(self, number: Array, carry: Carry) -> Carry:
        after = super()._step(number, carry)
        if self._enders(carry):
            after = after._replace(played=jnp.where(self._has_ended(after), self.last_round, after.played))
        counts = carry.played < self.last_round
        return after._replace(
            played=jnp.where(counts, after.played, carry.played),
            failures=optax.tree.where(counts, after.failures, carry.failures),
            totals=optax.tree.where(counts, after.totals, carry.totals),
        )

    def stretch(self, carry: Carry, ends: tuple[Array, Array]) -> tuple[Carry, Record]:
        readings = {
            name: totals.reading(name, self.metrics[name], total, None)
            for name, total in carry.totals.items()
            if jump_rule(self.metrics[name]) != "after"
        }
        after, record = super().stretch(carry, ends)
        return after, record._replace(before=Before(carry.played, readings))


def run_of(setup: Setup, plan: Plan, seed: ArrayLike, index: ArrayLike) -> Run:
    """The kind of run that the plan asks for."""
    if plan.jumps:
        return JumpingRun(setup, plan, seed, index)
    return Run(setup, plan, seed, index)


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
