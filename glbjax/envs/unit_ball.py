"""Infinitely many arms."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import PRNGKeyArray

from glbjax import validation
from glbjax.envs.checks import check_natural, checked_norm_bound, checked_theta
from glbjax.envs.stationary import Stationary, draw_theta
from glbjax.families.checks import checked_family
from glbjax.protocol import Ball, Environment, Family, InputError, Instance


class UnitBall(Environment):
    """Every vector of norm at most 1 is an arm.

    Args:
        dim: The number of features.
        family: The reward family.
        theta: theta*, of shape (dim,), for every seed.
        theta_norm: Instead of `theta`, its norm: each seed draws a direction.
        norm_bound: The bound on the norm of theta* that policies are told; by default the true norm.
    """

    dim: int = eqx.field(static=True)
    family: Family
    theta: np.ndarray | None
    theta_norm: float | None
    norm_bound: float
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
    ) -> None:
        self.dim = validation.integer("dim", dim, minimum=1)
        self.family = checked_family(family)
        self.theta, norm = checked_theta(self.dim, theta, theta_norm)
        self.theta_norm = None if theta_norm is None else norm
        self._true_bound = norm_bound is None
        self.norm_bound = checked_norm_bound(norm_bound, norm)
        if family.half_line:
            raise InputError(f"{type(family).__name__} rewards need x·theta < 0, which fails on half of the unit ball")
        check_natural(family, norm, "the best arm has")

    @property
    def unset_keywords(self) -> tuple[str, ...]:
        return ("norm_bound",) if self._true_bound else ()

    def instance(self, key: PRNGKeyArray) -> Instance:
        return Stationary(
            truth=draw_theta(key, self.dim, self.theta, self.theta_norm),
            constant=np.zeros(self.dim, bool),
            family=self.family,
            source=Ball(self.dim),
            norm_bound=self.norm_bound,
            arm_bound=1.0,
            rank=self.dim,
        )
