"""Kveton, Szepesvári, Ghavamzadeh and Boutilier (2019)."""

import warnings
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax.core import scope
from glbjax.core.arms import Arm
from glbjax.core.history import History
from glbjax.core.policy import Policy
from glbjax.core.records import Decision, Feedback, Observation, Problem
from glbjax.families import samplers
from glbjax.policies.parts.warmup import WidestPlay
from glbjax.policies.widths import VARIANTS
from glbjax.solvers.kernels.linalg import solved


class State(NamedTuple):
    history: History
    warmup: WidestPlay


class LinPHE(Policy):
    """Ridge regression on a history with coin flips added as rewards (Kveton et al. 2019).

    It first plays independent arms. Then an arm with n pulls gets ⌈a·n⌉ fresh flips in each round. The flips have mean
    1/2, so the arms need a constant feature. Rewards in [0, R] are divided by R.

    Args:
        scale: Multiplies a.
        ridge: The paper's lambda, which the fit multiplies by a + 1; in the code's variant, the fit's own.
        variant: "paper" has a = ⌈16c²⌉, with c = √(d·ln(T + T²/(d·lambda)))/2 + √lambda·S and lambda = 1. That value
            is unconfirmed: it could not be checked against the paper's text. "code" has a = 2 and a ridge of 0.001.
    """

    scale: float
    ridge: float | None
    variant: str = eqx.field(static=True)
    _draws_much: ClassVar[bool] = True
    _scope: ClassVar = scope.Scope(
        "Kveton et al. (2019)", "K·d² + d³", scope.BOUNDED, scope.FIXED, scope.LINEAR_BOUNDED
    )

    def __init__(self, *, scale: float = 1.0, ridge: float | None = None, variant: str = "paper") -> None:
        self.scale = validation.real("scale", scale, minimum=0)
        self.ridge = None if ridge is None else validation.real("ridge", ridge, minimum=0, strict=True)
        self.variant = validation.choice("variant", variant, VARIANTS)

    def check(self, problem: Problem) -> None:
        assert problem.arms is not None
        rows = np.asarray(problem.arms.rows, float)
        if np.abs(rows @ np.linalg.lstsq(rows, np.ones(len(rows)))[0] - 1).max() > 1e-3:
            text = "LinPHE's coin flips have mean 1/2, and these arms have no constant feature to absorb that"
            warnings.warn(f"{text}, so it may do worse than Uniform", scope.GuaranteeWarning, stacklevel=1)

    def _flips_and_ridge(self, problem: Problem) -> tuple[Array, Array]:
        unit, d, horizon = jnp.asarray(problem.arm_bound) ** 2, problem.dim, float(problem.horizon)
        ridge = jnp.asarray(unit * (1 if self.variant == "paper" else 1e-3) if self.ridge is None else self.ridge)
        if self.variant == "code":
            return jnp.asarray(2 * self.scale), ridge
        c = jnp.sqrt(d * jnp.log(horizon + horizon**2 * unit / (d * ridge))) / 2 + jnp.sqrt(ridge) * problem.norm_bound
        flips = self.scale * jnp.ceil(16 * c**2)
        return flips, ridge * (flips + 1)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        return State(problem.history(), WidestPlay(jnp.zeros((problem.dim, problem.dim))))

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        arms, (noise_key, tie_key) = observation.arms, jax.random.split(key)

        def exploit() -> tuple[WidestPlay, Arm]:
            rows, (a, ridge) = state.history._rows(problem), self._flips_and_ridge(problem)
            flips = jnp.ceil(a * rows.count)
            total = rows.total / problem.family.reward_range[1] + flips / 2 + samplers.heads_over_half(noise_key, flips)
            gram = (rows.count + flips) @ (arms.rows[:, :, None] * arms.rows[:, None]).reshape(len(flips), -1)
            theta = solved(gram.reshape(problem.dim, -1) + ridge * jnp.eye(problem.dim), total @ arms.rows)
            return state.warmup, arms.best(theta, tie_key)

        warmup, arm = lax.cond(observation.t <= problem.rank, lambda: state.warmup.select(arms, key), exploit)
        return State(state.history, warmup), Decision(arm=arm)

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        return state._replace(history=state.history.add(feedback))
