"""The instance that every built-in environment draws, and the checks that they share."""

import abc
import dataclasses
import math
import warnings
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax._backend import keys
from glbjax._backend.barriers import settled
from glbjax._backend.batching import over_seeds
from glbjax.core.arms import Arm, ArmSet, FiniteArms
from glbjax.core.environment import Environment, Instance
from glbjax.core.records import Problem
from glbjax.errors import InputError
from glbjax.families.base import Family
from glbjax.families.checks import checked_family

_EDGE = 1e-6
_settled = over_seeds(settled)


class Movable(Instance):
    """An instance with no state, whose theta* `Drifting` can replace."""

    truth: Array
    constant: ArrayLike
    """Which features are the same for every arm."""

    @abc.abstractmethod
    def moved(self, theta: Array) -> "Movable":
        """The same under another theta*."""

    @abc.abstractmethod
    def highest(self) -> Array:
        """A bound on x·theta as the coefficients of the other features turn."""

    def whitened(self) -> Array:
        """theta* in the coordinates in which it turns."""
        return self.truth

    def coloured(self, white: Array) -> Array:
        """The theta at such coordinates."""
        return white


def constant_columns(arms: Array | np.ndarray) -> Any:
    rows = arms.reshape(-1, arms.shape[-1])
    return (rows == rows[0]).all(axis=0)


class Stationary(Movable):
    """A constant theta*. `source` is an arm set, or a pytree that is called as `source(t, key)` to make one."""

    family: Family
    source: Any
    norm_bound: ArrayLike
    arm_bound: ArrayLike
    rank: int = eqx.field(static=True)

    def moved(self, theta: Array) -> "Stationary":
        return dataclasses.replace(self, truth=theta)

    def highest(self) -> Array:
        arms = self.arms(None, jnp.int32(1), jax.random.key(0))
        fixed = jnp.where(self.constant, arms.rows[0], 0) if isinstance(arms, FiniteArms) else 0 * self.truth
        longest = jnp.sqrt(jnp.maximum(self.arm_bound**2 - fixed @ fixed, 0))
        return fixed @ self.truth + longest * jnp.linalg.norm(jnp.where(self.constant, 0, self.truth))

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

    def _pull_repeatedly(self, arm: Arm, count: Array, key: PRNGKeyArray) -> Array:
        """The sum of `count` rewards."""
        return self.family.sample_sum(key, arm.features @ self.truth, count)

    def theta(self, state: None, t: Array) -> Array:
        return self.truth

    def arms(self, state: None, t: Array, key: PRNGKeyArray) -> ArmSet:
        return self.source if isinstance(self.source, ArmSet) else FiniteArms(self.source(t, key))


def checked_norm_bound(norm_bound: float | None, true_norm: float) -> float:
    """The bound that policies are told: the true norm, unless the user gives one."""
    if norm_bound is None:
        return float(true_norm)
    norm_bound = validation.real("norm_bound", norm_bound, minimum=0, strict=True)
    if norm_bound < true_norm * (1 - 1e-6):
        warnings.warn(
            f"norm_bound={norm_bound:g} is below the norm of theta*, {true_norm:g}: policies that rely on it lose "
            "their guarantees",
            stacklevel=2,
        )
    return norm_bound


def check_natural(family: Family, largest: float, subject: str) -> None:
    """Refuses a natural parameter at which the family cannot be sampled."""
    if family.half_line and not largest <= -_EDGE:
        raise InputError(
            f"{subject} x·theta = {largest:g}, but {type(family).__name__} rewards need a negative x·theta, of at most "
            f"{-_EDGE:g}; a negative intercept can ensure that"
        )
    if not largest <= family.largest_natural:
        raise InputError(
            f"{subject} x·theta = {largest:g}, but {type(family).__name__} rewards can be drawn only up to "
            f"x·theta = {family.largest_natural:g}; rescale the arms or theta"
        )


class GivenArms(Environment):
    """What the environments share whose arms and theta* are arrays."""

    arms: np.ndarray
    theta: np.ndarray
    family: Family
    norm_bound: float
    _true_bound: bool = eqx.field(repr=False)
    """Whether `norm_bound` was left to follow theta*."""
    _rank: int = eqx.field(static=True, repr=False)
    _axes: eqx.AbstractClassVar[tuple[str, ...]]

    def __init__(self, arms: Any, theta: Any, family: Family, norm_bound: float | None = None) -> None:
        self.arms = validation.array("arms", arms, (*self._axes, "feature"))
        self.theta = validation.array("theta", theta, ("feature",))
        if self.arms.shape[-1] != len(self.theta):
            raise InputError(
                f"arms has shape {self.arms.shape}, so {self.arms.shape[-1]} features, "
                f"but theta has {len(self.theta)} entries"
            )
        self.family = checked_family(family)
        self._true_bound = norm_bound is None
        self.norm_bound = checked_norm_bound(norm_bound, float(np.linalg.norm(self.theta)))
        self._rank = validation.rank(self.arms.reshape(-1, len(self.theta)))
        natural = self.arms @ self.theta
        where = np.unravel_index(natural.argmax(), natural.shape)
        place = ", ".join(f"{axis} {index}" for axis, index in zip(self._axes, where, strict=True))
        check_natural(family, natural[where], f"{place} (counting from 0) has")

    def _instance(self, source: Any) -> Stationary:
        arm_bound = jnp.linalg.norm(self.arms, axis=-1).max()
        theta, constant = jnp.asarray(self.theta), constant_columns(jnp.asarray(self.arms))
        return Stationary(theta, constant, self.family, source, self.norm_bound, arm_bound, self._rank)


def checked_theta(dim: int, theta: Any, theta_norm: float | None) -> tuple[np.ndarray | None, float]:
    """theta* if it is given, and its norm."""
    if (theta is None) == (theta_norm is None):
        raise InputError("give exactly one of theta and theta_norm (which draws a direction for each seed)")
    if theta is None:
        return None, validation.real("theta_norm", theta_norm, minimum=0)
    theta = validation.array("theta", theta, ("feature",))
    if len(theta) != dim:
        raise InputError(f"theta has {len(theta)} entries, but dim is {dim}")
    return theta, float(np.linalg.norm(theta))


def directions(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Uniform unit vectors along the last axis. Draws are float32, so that both precisions meet the same ones."""
    white = _settled(jax.random.normal(keys.fast(key), (math.prod(shape),), jnp.float32)).reshape(shape).astype(float)
    return white / jnp.linalg.norm(white, axis=-1, keepdims=True)


def draw_theta(key: PRNGKeyArray, dim: int, theta: np.ndarray | None, theta_norm: float | None) -> Array:
    """theta* for one seed."""
    return jnp.asarray(theta) if theta_norm is None else theta_norm * directions(jax.random.fold_in(key, 0), (dim,))
