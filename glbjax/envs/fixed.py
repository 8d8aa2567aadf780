"""Problems whose arms and theta* are given as arrays."""

from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax.envs.stationary import Stationary, check_natural, checked_norm_bound, norm_of
from glbjax.families.base import checked_family
from glbjax.protocol import Environment, Family, FiniteArms, InputError, Instance


class GivenArms(Environment):
    """The base of `FixedArms` and `ArmSequence`, which take the same keywords and differ only in the arms' axes."""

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
        self.norm_bound = checked_norm_bound(norm_bound, norm_of(self.theta))
        self._rank = validation.rank(self.arms.reshape(-1, len(self.theta)))
        if not validation.is_traced((self.arms, self.theta)):
            self._check_best_arm()

    def _check_best_arm(self) -> None:
        natural = self.arms @ self.theta
        where = np.unravel_index(natural.argmax(), natural.shape)
        place = ", ".join(f"{axis} {index}" for axis, index in zip(self._axes, where, strict=True))
        check_natural(self.family, natural[where], f"{place} (counting from 0) has")

    @property
    def unset_keywords(self) -> tuple[str, ...]:
        return ("norm_bound",) if self._true_bound else ()

    def _instance(self, source: Any) -> Stationary:
        return Stationary.given(self.arms, self.theta, self.family, source, self.norm_bound, self._rank)


class FixedArms(GivenArms):
    """The same arms and theta* in every round and for every seed.

    Args:
        arms: Features, of shape (arms, dim), of any norm.
        theta: theta*, of shape (dim,).
        family: The reward family.
        norm_bound: The bound on the norm of theta* that policies are told; by default the true norm.
    """

    __init__ = GivenArms.__init__  # or a type checker would expect the fields as arguments
    _axes: ClassVar[tuple[str, ...]] = ("arm",)

    def instance(self, key: PRNGKeyArray) -> Instance:
        return self._instance(FiniteArms(self.arms))


def _round_of(sequence: Array, t: Array, key: PRNGKeyArray) -> Array:
    """NaN past the end, where a wrapper that skipped `check` would otherwise play the last round again."""
    return jnp.where(t <= len(sequence), sequence[t - 1], jnp.nan)


class ArmSequence(GivenArms):
    """A given arm set for each round, the same for every seed.

    Args:
        arms: Features, of shape (rounds, arms, dim). The horizon may not exceed `rounds`.
        theta: theta*, of shape (dim,).
        family: The reward family.
        norm_bound: The bound on the norm of theta* that policies are told; by default the true norm.
    """

    __init__ = GivenArms.__init__  # or a type checker would expect the fields as arguments
    _axes: ClassVar[tuple[str, ...]] = ("round", "arm")

    def check(self, horizon: int) -> None:
        if horizon > len(self.arms):
            raise InputError(f"the horizon is {horizon:,}, but the ArmSequence has only {len(self.arms):,} rounds")

    def instance(self, key: PRNGKeyArray) -> Instance:
        return self._instance(Partial(_round_of, jnp.asarray(self.arms)))
