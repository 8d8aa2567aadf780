"""The instance with a constant theta*, which most built-in environments draw, and the checks of its parts.

A value that is being traced passes unchecked.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax.errors import warn
from glbjax.protocol import Arm, ArmSet, Family, FiniteArms, InputError, Movable, Problem, keys
from glbjax.validation import is_traced


class Stationary(Movable):
    """A constant theta*. It is a `Movable`, so that `Drifting` can turn it.

    `source` is an arm set, or a pytree that is called as `source(t, key)` to give the rows of round t.
    """

    family: Family
    source: Any
    norm_bound: ArrayLike
    arm_bound: ArrayLike
    rank: int = eqx.field(static=True)

    @staticmethod
    def given(arms: Any, theta: Any, family: Family, source: Any, norm_bound: ArrayLike, rank: int) -> "Stationary":
        """The one whose `source` gives rows of the array `arms`."""
        constant = constant_columns(jnp.asarray(arms))
        arm_bound = jnp.linalg.norm(arms, axis=-1).max()
        return Stationary(jnp.asarray(theta), constant, family, source, norm_bound, arm_bound, rank)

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
    white = keys.normal(key, shape)
    return white / jnp.linalg.norm(white, axis=-1, keepdims=True)


def trial_draws(name: str, draw: Callable[[PRNGKeyArray], Any], count: int) -> Array:
    """Those of a user's function. One whose randomness is not the key's is refused, since tracing would freeze it."""
    with jax.ensure_compile_time_eval():
        trial_keys = jax.random.split(jax.random.key(0), count)
        try:
            first, *again = (jax.vmap(lambda key: jnp.asarray(draw(key)))(trial_keys) for _ in range(4))
        except TypeError as error:
            error.add_note(f"while trying the function that was given as {name}")
            raise
    if not is_traced(first) and not all(np.array_equal(first, other, equal_nan=True) for other in again):
        raise InputError(f"{name} gave other draws for the same key; draw from the key with jax.random, not with NumPy")
    return first


ThetaSampler = Callable[[PRNGKeyArray, int], Array]
_TRIAL_THETAS = 256


def _sampled(sampler: ThetaSampler, key: PRNGKeyArray, dim: int) -> Array:
    with jax.enable_x64(False):  # or a run in float64 would draw another theta* than one in float32
        theta = jnp.asarray(sampler(key, dim), float)
    if theta.shape != (dim,):
        raise InputError(f"theta_sampler must return shape ({dim},), got {theta.shape}")
    return theta.astype(float)


def draw_theta(env: Any, key: PRNGKeyArray, dim: int) -> Array:
    """theta* for one seed, by an environment's `theta`, `theta_norm` and `theta_sampler`."""
    if env.theta is not None:
        return jnp.asarray(env.theta)
    key = jax.random.fold_in(key, 0)
    if env.theta_sampler is None:
        return env.theta_norm * directions(key, (dim,))
    theta = _sampled(env.theta_sampler, key, dim)
    return theta if env.theta_norm is None else theta * (env.theta_norm / jnp.linalg.norm(theta))


def shared_norm_bound(env: Any, norm_bound: float | None, true_norm: float) -> float | None:
    """`checked_norm_bound`; or None if each seed's theta* has its own norm, and is to be told that."""
    if norm_bound is None and env.theta is None and env.theta_norm is None:
        return None
    return checked_norm_bound(norm_bound, true_norm)


def told_bound(norm_bound: ArrayLike | None, theta: Array) -> ArrayLike:
    return jnp.linalg.norm(theta) if norm_bound is None else norm_bound


_EDGE = 1e-6


def norm_of(vector: Any) -> Any:
    """The norm of a vector, as a Python float unless it is being traced."""
    if is_traced(vector):
        return jnp.linalg.norm(jnp.asarray(vector))
    return float(np.linalg.norm(vector))


def checked_theta(dim: int, theta: Any, theta_norm: float | None, sampler: Any) -> tuple[np.ndarray | None, float]:
    """theta* if it is given, and its norm. That of a sampler is the greatest of some trial draws."""
    if sampler is not None:
        if theta is not None or not callable(sampler):
            raise InputError("theta_sampler must be a function of (key, dim), and takes the place of theta")
        drawn = trial_draws("theta_sampler", lambda key: _sampled(sampler, key, dim), _TRIAL_THETAS)
        norms = [norm_of(one) for one in validation.array("theta_sampler's output", drawn, ("draw", "feature"))]
        if theta_norm is None:
            return None, jnp.max(jnp.array(norms)) if is_traced(norms) else max(norms)  # type: ignore[return-value]
        if not is_traced(norms) and min(norms) == 0:
            raise InputError("theta_sampler drew a theta of 0, which cannot be rescaled to theta_norm")
    if (theta is None) == (theta_norm is None):
        raise InputError("give exactly one of theta and theta_norm (which draws a direction for each seed)")
    if theta is None:
        return None, validation.real("theta_norm", theta_norm, minimum=0)
    theta = validation.array("theta", theta, ("feature",))
    if len(theta) != dim:
        raise InputError(f"theta has {len(theta)} entries, but dim is {dim}")
    return theta, norm_of(theta)


def checked_norm_bound(norm_bound: float | None, true_norm: float) -> float:
    """The bound that policies are told: the true norm, unless the user gives one."""
    if norm_bound is None:
        return true_norm
    norm_bound = validation.real("norm_bound", norm_bound, minimum=0, strict=True)
    if not is_traced((norm_bound, true_norm)) and norm_bound < true_norm * (1 - 1e-6):
        warn(
            f"norm_bound={norm_bound:g} is below the norm of theta*, {true_norm:g}: policies that rely on it lose "
            "their guarantees"
        )
    return norm_bound


def check_natural(family: Family, largest: Any, subject: str) -> None:
    """Refuses a natural parameter at which the family cannot be sampled."""
    if is_traced(largest):
        return
    largest = float(largest)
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
