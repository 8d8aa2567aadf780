"""Problems whose arms or theta* are drawn at random."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax.envs.stationary import (
    Stationary,
    ThetaSampler,
    check_natural,
    checked_theta,
    directions,
    draw_theta,
    norm_of,
    shared_norm_bound,
    told_bound,
    trial_draws,
)
from glbjax.families.base import checked_family
from glbjax.protocol import Ball, Environment, Family, FiniteArms, InputError, Instance

Sampler = Callable[[PRNGKeyArray, int, int], Array]

_TRIAL_DRAWS = 16
_TRIAL_ARMS = 4096
"""The sampler is tried on more draws if they hold fewer arms than this, so that a rare value shows."""


def _ball(key: PRNGKeyArray, n_arms: int, dim: int) -> Array:
    # A uniform point of the sphere in dim + 2 dimensions projects to a uniform point of the ball.
    return directions(key, (n_arms, dim + 2))[:, :dim]


def _sphere(key: PRNGKeyArray, n_arms: int, dim: int) -> Array:
    return directions(key, (n_arms, dim))


_SAMPLERS: dict[str, Sampler] = {"ball": _ball, "sphere": _sphere}


class SampledArms(Environment):
    """The base of `RandomArms` and `ChangingArms`, which take the same keywords and differ in when they draw."""

    dim: int = eqx.field(static=True)
    n_arms: int = eqx.field(static=True)
    family: Family
    theta: np.ndarray | None
    theta_norm: float | None
    theta_sampler: ThetaSampler | None = eqx.field(static=True)
    norm_bound: float | None
    intercept: float | None
    sampler: str | Sampler = eqx.field(static=True)
    arm_bound: float
    _true_bound: bool = eqx.field(repr=False)
    """Whether `norm_bound` was left to follow theta*."""
    _rank: int = eqx.field(static=True, repr=False)
    _constant: tuple[bool, ...] = eqx.field(static=True, repr=False)
    """Which of the drawn features are the same for every arm, as an intercept is."""

    def __init__(
        self,
        *,
        dim: int,
        n_arms: int,
        family: Family,
        theta: Any = None,
        theta_norm: float | None = None,
        norm_bound: float | None = None,
        intercept: float | None = None,
        sampler: str | Sampler = "ball",
        arm_bound: float | None = None,
        theta_sampler: ThetaSampler | None = None,
    ) -> None:
        self.dim = validation.integer("dim", dim, minimum=1)
        self.n_arms = validation.integer("n_arms", n_arms, minimum=1)
        self.family = checked_family(family)
        self.theta, norm = checked_theta(self.dim, theta, theta_norm, theta_sampler)
        self.theta_norm = None if theta_norm is None else norm
        self.theta_sampler = theta_sampler
        self.intercept = None if intercept is None else validation.real("intercept", intercept)
        self._true_bound = norm_bound is None
        level = 0.0 if self.intercept is None else self.intercept
        self.norm_bound = shared_norm_bound(self, norm_bound, norm if intercept is None else norm_of([norm, level]))
        if callable(sampler):
            if arm_bound is None:
                raise InputError("a sampler function needs arm_bound, a bound on the norm of the arms that it draws")
            self.sampler = sampler
            self.arm_bound = validation.real("arm_bound", arm_bound, minimum=0, strict=True)
            self._rank, self._constant = self._try_sampler(sampler)
        else:
            self.sampler = validation.choice("sampler", sampler, _SAMPLERS)
            if validation.is_traced(arm_bound) or arm_bound not in (None, 1):
                raise InputError(f"arm_bound goes with a sampler function; {sampler!r} draws arms of norm at most 1")
            self.arm_bound = 1.0
            self._rank = self.dim if intercept is None else self.dim + 1
            self._constant = (False,) * self.dim
        check_natural(family, norm * self.arm_bound + level, "an arm aligned with theta* would have")

    def _try_sampler(self, sampler: Sampler) -> tuple[int, tuple[bool, ...]]:
        """Checks some draws of the user's sampler. It returns the dimension of their span, and which are constant."""
        count = max(_TRIAL_DRAWS, _TRIAL_ARMS // self.n_arms)
        drawn = trial_draws("the sampler", lambda key: sampler(key, self.n_arms, self.dim), count)
        if drawn.shape[1:] != (self.n_arms, self.dim):
            raise InputError(f"the sampler must return shape {(self.n_arms, self.dim)}, got {drawn.shape[1:]}")
        rows = validation.array("the sampler's output", drawn, ("draw", "arm", "feature")).reshape(-1, self.dim)
        if validation.is_traced(rows):
            return self.dim if self.intercept is None else self.dim + 1, (False,) * self.dim
        longest = np.linalg.norm(rows, axis=1).max()
        if not validation.is_traced(self.arm_bound) and longest > self.arm_bound * (1 + 1e-5):
            raise InputError(f"the sampler drew an arm of norm {longest:g}, above arm_bound={self.arm_bound:g}")
        draws = rows.reshape(drawn.shape) if self.n_arms > 1 else rows[None]
        constant = (draws == draws[:, :1]).all(axis=(0, 1))
        rank = validation.rank(rows if self.intercept is None else np.c_[np.ones(len(rows)), rows])
        return rank, tuple(constant.tolist())

    @property
    def unset_keywords(self) -> tuple[str, ...]:
        return ("norm_bound",) if self._true_bound else ()

    def _draw_arms(self, key: PRNGKeyArray) -> Array:
        if isinstance(self.sampler, str):
            rows = _SAMPLERS[self.sampler](key, self.n_arms, self.dim)
        else:
            with jax.enable_x64(False):  # or a run in float64 would draw other arms than one in float32
                rows = jnp.asarray(self.sampler(key, self.n_arms, self.dim), float)
            rows = rows.astype(float)
        return rows if self.intercept is None else jnp.pad(rows, ((0, 0), (1, 0)), constant_values=1)

    def _instance(self, key: PRNGKeyArray, source: Any, rank: int) -> Stationary:
        theta = draw_theta(self, key, self.dim)
        arm_bound = jnp.asarray(self.arm_bound)
        constant = np.array(self._constant)
        if self.intercept is not None:
            theta = jnp.append(self.intercept, theta)
            arm_bound = jnp.hypot(arm_bound, 1)
            constant = np.append(True, constant)
        return Stationary(theta, constant, self.family, source, told_bound(self.norm_bound, theta), arm_bound, rank)


class RandomArms(SampledArms):
    """Arms that are drawn once for each seed, and then stay.

    Args:
        dim: The number of drawn features.
        n_arms: The number of arms.
        family: The reward family.
        theta: theta*, of shape (dim,), for every seed.
        theta_norm: Instead of `theta`, its norm: each seed draws a direction.
        theta_sampler: Instead of `theta`, a JAX function of (key, dim) that draws it. `theta_norm` rescales that draw.
        norm_bound: The bound on the norm of theta* that policies are told; by default the true norm.
        intercept: Puts a constant feature first, with this true coefficient. The problem then has dim + 1 features.
        sampler: "ball" or "sphere" for uniform arms, or a JAX function (key, n_arms, dim) -> rows.
        arm_bound: With a sampler function, a bound on the norm of its rows.
    """

    __init__ = SampledArms.__init__  # or a type checker would expect the fields as arguments

    def instance(self, key: PRNGKeyArray) -> Instance:
        arms = FiniteArms(self._draw_arms(jax.random.fold_in(key, 1)))
        return self._instance(key, arms, min(self._rank, self.n_arms))


def _fresh(env: SampledArms, t: Array, key: PRNGKeyArray) -> Array:
    return env._draw_arms(key)


class ChangingArms(SampledArms):
    """Arms that are drawn afresh in each round.

    Args:
        dim: The number of drawn features.
        n_arms: The number of arms in each round.
        family: The reward family.
        theta: theta*, of shape (dim,), for every seed.
        theta_norm: Instead of `theta`, its norm: each seed draws a direction.
        theta_sampler: Instead of `theta`, a JAX function of (key, dim) that draws it. `theta_norm` rescales that draw.
        norm_bound: The bound on the norm of theta* that policies are told; by default the true norm.
        intercept: Puts a constant feature first, with this true coefficient. The problem then has dim + 1 features.
        sampler: "ball" or "sphere" for uniform arms, or a JAX function of (key, n_arms, dim) that gives rows of shape
            (n_arms, dim).
        arm_bound: With a sampler function, a bound on the norm of its rows.
    """

    __init__ = SampledArms.__init__  # or a type checker would expect the fields as arguments

    def instance(self, key: PRNGKeyArray) -> Instance:
        return self._instance(key, Partial(_fresh, self), self._rank)


class UnitBall(Environment):
    """Every vector of norm at most 1 is an arm.

    Args:
        dim: The number of features.
        family: The reward family.
        theta: theta*, of shape (dim,), for every seed.
        theta_norm: Instead of `theta`, its norm: each seed draws a direction.
        theta_sampler: Instead of `theta`, a JAX function of (key, dim) that draws it. `theta_norm` rescales that draw.
        norm_bound: The bound on the norm of theta* that policies are told; by default the true norm.
    """

    dim: int = eqx.field(static=True)
    family: Family
    theta: np.ndarray | None
    theta_norm: float | None
    theta_sampler: ThetaSampler | None = eqx.field(static=True)
    norm_bound: float | None
    _true_bound: bool = eqx.field(repr=False)
    """Whether `norm_bound` was left to follow theta*."""

    def __init__(
        self,
        *,
        dim: int,
        family: Family,
        theta: Any = None,
        theta_norm: float | None = None,
        norm_bound: float | None = None,
        theta_sampler: ThetaSampler | None = None,
    ) -> None:
        self.dim = validation.integer("dim", dim, minimum=1)
        self.family = checked_family(family)
        self.theta, norm = checked_theta(self.dim, theta, theta_norm, theta_sampler)
        self.theta_norm = None if theta_norm is None else norm
        self.theta_sampler = theta_sampler
        self._true_bound = norm_bound is None
        self.norm_bound = shared_norm_bound(self, norm_bound, norm)
        if family.half_line:
            raise InputError(f"{type(family).__name__} rewards need x·theta < 0, which fails on half of the unit ball")
        check_natural(family, norm, "the best arm has")

    @property
    def unset_keywords(self) -> tuple[str, ...]:
        return ("norm_bound",) if self._true_bound else ()

    def instance(self, key: PRNGKeyArray) -> Instance:
        theta = draw_theta(self, key, self.dim)
        return Stationary(
            truth=theta,
            constant=np.zeros(self.dim, bool),
            family=self.family,
            source=Ball(self.dim),
            norm_bound=told_bound(self.norm_bound, theta),
            arm_bound=1.0,
            rank=self.dim,
        )
