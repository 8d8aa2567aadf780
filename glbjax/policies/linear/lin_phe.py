"""Kveton, Szepesvári, Ghavamzadeh and Boutilier (2019)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts.allocation import fixed_rows
from glbjax.protocol import Arm, Decision, Feedback, History, Observation, Policy, Problem, fields, samplers, scope
from glbjax.protocol.matrices import solve
from glbjax.protocol.warmup import Warmup, WidestPlay


class State(NamedTuple):
    history: History
    warmup: Warmup
    flip_mean: Array


def _spans_a_constant(rows: Array) -> Array:
    """Whether some theta gives every arm the score 1."""
    ones = jnp.ones(len(rows))
    sizes = jnp.abs(rows).max(axis=0)
    scaled = rows / jnp.where(sizes > 0, sizes, 1)
    return jnp.abs(scaled @ jnp.linalg.lstsq(scaled, ones)[0] - ones).max() <= 1e-3


class LinPHE(Policy):
    """Ridge regression on a history with coin flips added as rewards (Kveton et al. 2019).

    It first plays independent arms. Then an arm with n pulls gets ⌈a·n⌉ fresh flips in each round. Rewards in [0, R]
    are divided by R. The paper's flips have mean 1/2, which its constant feature absorbs. If the arms have none, that
    mean would swamp the rewards, so it is taken off.

    Args:
        scale: Multiplies a.
        ridge: The paper's lambda, which the fit multiplies by a + 1; in the code's variant, the fit's own.
        variant: "paper" has a = ⌈16c²⌉, with c = √(d·ln(T + T²/(d·lambda)))/2 + √lambda·S and lambda = 1. That value is
            unconfirmed: it could not be checked against the paper's text. "code" has a = 2 and a ridge of 0.001.
    """

    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    variant: str = fields.variant()
    proven_settings = {"scale": 1, "variant": "paper"}
    paper_scope = scope.Scope("Kveton et al. (2019)", "K·d² + d³", scope.BOUNDED, scope.FIXED, scope.LINEAR_BOUNDED)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        warmup = WidestPlay(problem.rank, jnp.zeros((problem.dim, problem.dim)))
        return State(problem.history(), warmup, jnp.where(_spans_a_constant(fixed_rows(problem)), 0.5, 0))

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        arms = observation.arms
        noise_key, tie_key = jax.random.split(key)

        def exploit() -> tuple[Warmup, Arm]:
            rows = state.history.rows(problem)
            flips_per_pull, ridge = self._flips_and_ridge(problem)
            flips = jnp.ceil(flips_per_pull * rows.count)
            rewards = rows.total / problem.family.reward_range[1]
            total = rewards + flips * state.flip_mean + samplers.heads_over_half(noise_key, flips)

            outer_products = (arms.rows[:, :, None] * arms.rows[:, None]).reshape(len(flips), -1)
            gram = ((rows.count + flips) @ outer_products).reshape(problem.dim, problem.dim)
            theta = solve(gram + ridge * jnp.eye(problem.dim), total @ arms.rows)
            return state.warmup, arms.best(theta, tie_key)

        warmup, arm = lax.cond(observation.t <= state.warmup.rounds, lambda: state.warmup.select(arms, key), exploit)
        return state._replace(warmup=warmup), Decision(arm=arm)

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        return state._replace(history=state.history.add(feedback))

    def _flips_and_ridge(self, problem: Problem) -> tuple[Array, Array]:
        """The paper's a, and the ridge of the fit."""
        unit = jnp.asarray(problem.arm_bound) ** 2
        if self.variant == "code":
            return jnp.asarray(2 * self.scale), jnp.asarray(1e-3 * unit if self.ridge is None else self.ridge)
        ridge = unit if self.ridge is None else self.ridge
        horizon = float(problem.horizon)
        log = jnp.log(horizon + horizon**2 * unit / (problem.dim * ridge))
        c = jnp.sqrt(problem.dim * log) / 2 + jnp.sqrt(ridge) * problem.norm_bound
        flips = self.scale * jnp.ceil(16 * c**2)
        return flips, ridge * (flips + 1)
