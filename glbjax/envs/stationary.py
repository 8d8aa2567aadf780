"""The instance with a constant theta*, which most built-in environments draw."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax.protocol import Arm, ArmSet, Family, FiniteArms, Movable, Problem
from glbjax.solvers.kernels.noise import white_noise


class Stationary(Movable):
    """A constant theta*. It is a `Movable`, so that `Drifting` can turn it.

    `source` is an arm set, or a pytree that is called as `source(t, key)` to give the rows of round t.
    """

    family: Family
    source: Any
    norm_bound: ArrayLike
    arm_bound: ArrayLike
    rank: int = eqx.field(static=True)

    def problem(self, horizon: int) -> Problem:
        return Problem(
            family=self.family,
            dim=len(self.truth),
            horizon=horizon,
            norm_bound=self.norm_bound,
            arm_bound=self.arm_bound,
            arms=self.source if isinstance(self.source, ArmSet) else None,
            rank=self.rank,
        )

    def arms(self, state: None, t: Array, key: PRNGKeyArray) -> ArmSet:
        if isinstance(self.source, ArmSet):
            return self.source
        return FiniteArms(self.source(t, key))

    def pull_repeatedly(self, problem: Problem, state: None, arm: Arm, count: Array, key: PRNGKeyArray) -> Array | None:
        if not self.family.sums_in_one_draw:
            return None
        return self.family.sample_sum(key, arm.features @ self.truth, count)

    @property
    def follows_fixed_model(self) -> bool:
        return True

    def moved(self, theta: Array) -> "Stationary":
        return dataclasses.replace(self, truth=theta)

    def highest(self) -> Array:
        arms = self.arms(None, jnp.int32(1), jax.random.key(0))
        fixed = jnp.where(self.constant, arms.rows[0], 0) if arms.finite else jnp.zeros_like(self.truth)
        longest = jnp.sqrt(jnp.maximum(self.arm_bound**2 - fixed @ fixed, 0))
        return fixed @ self.truth + longest * jnp.linalg.norm(jnp.where(self.constant, 0, self.truth))


def constant_columns(arms: Array | np.ndarray) -> Any:
    """Which features are the same for every arm."""
    rows = arms.reshape(-1, arms.shape[-1])
    return (rows == rows[0]).all(axis=0)


def directions(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Uniform unit vectors along the last axis."""
    white = white_noise(key, shape)
    return white / jnp.linalg.norm(white, axis=-1, keepdims=True)


def draw_theta(key: PRNGKeyArray, dim: int, theta: np.ndarray | None, theta_norm: float | None) -> Array:
    """theta* for one seed."""
    if theta_norm is None:
        return jnp.asarray(theta)
    return theta_norm * directions(jax.random.fold_in(key, 0), (dim,))
