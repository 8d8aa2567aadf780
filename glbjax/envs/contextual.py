"""The same items in every round, whose rewards depend on a context such as the user."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from glbjax import validation
from glbjax._backend import keys
from glbjax.envs.checks import checked_norm_bound, norm_of
from glbjax.families import samplers
from glbjax.families.checks import checked_family
from glbjax.families.poisson import Poisson
from glbjax.protocol import Arm, ArmSet, Environment, Family, FiniteArms, InputError, Instance, Observation, Problem

DIM_LIMIT = 1000


def item_codes(n_items: int) -> np.ndarray:
    """A square matrix C with C·Cᵀ = I + 11ᵀ, so each row has the norm √2.

    Under a ridge, features built on it give the items a shared effect and each its own, with no feature to spare.
    """
    return np.eye(n_items) + (math.sqrt(n_items + 1) - 1) / n_items


def item_rows(n_items: int, context: Any) -> Any:
    """The items' features in a context of shape (columns,), as rows of items·columns entries."""
    return (item_codes(n_items)[:, :, None] * context[None, None]).reshape(n_items, -1)


def item_theta(coefficients: Any) -> Any:
    """The theta under which `item_rows` gives each item its row of `coefficients`, of shape (items, columns)."""
    return (np.linalg.inv(item_codes(len(coefficients))) @ coefficients).ravel()


def item_arm_bound(contexts: Any) -> Any:
    """The greatest norm of an item's features, in any of these contexts of shape (rows, columns)."""
    return math.sqrt(2) * (contexts**2).sum(axis=1).max() ** 0.5


def item_problem(family: Family, n_items: int, contexts: Any, norm_bound: ArrayLike, horizon: int) -> Problem:
    return Problem(
        family=family,
        dim=n_items * contexts.shape[1],
        horizon=horizon,
        norm_bound=norm_bound,
        arm_bound=item_arm_bound(contexts),
        n_items=n_items,
    )


class _Users(Instance):
    env: "Contextual"
    truth: Float[Array, " dim"]

    def problem(self, horizon: int) -> Problem:
        env = self.env
        return item_problem(env.family, len(env.coefficients), env.contexts, env.norm_bound, horizon)

    def theta(self, state: None, t: Array) -> Array:
        return self.truth

    def arms(self, state: None, t: Array, key: PRNGKeyArray) -> ArmSet:
        contexts = jnp.asarray(self.env.contexts)
        return FiniteArms(item_rows(len(self.env.coefficients), contexts[keys.below(key, len(contexts))]))

    def pull(self, problem: Problem, state: None, observation: Observation, arm: Arm, key: PRNGKeyArray) -> Array:
        if self.env.overdispersion is None:
            return super().pull(problem, state, observation, arm, key)
        return samplers.negative_binomial(key, problem.family.mean(arm.features @ self.truth), self.env.overdispersion)


class Contextual(Environment):
    """Each round draws a row z of `contexts`, and item k then has the natural parameter coefficients[k]·z.

    Item k's features are c ⊗ z, where c is row k of a square matrix C with C·Cᵀ = I + 11ᵀ. A policy's ridge then acts
    on an effect that the items share and on each item's own, so a rare item starts from what the others have taught.
    That makes items·columns features, of at most 1,000. `UCB` and `BetaTS` run here too, and ignore the context.

    Args:
        contexts: The rows to draw from, of shape (rows, columns). Include a column of ones for the items' own effects.
        coefficients: Those of each item, of shape (items, columns).
        family: The family of the rewards.
        uncertainty: A square matrix R, with a row for each entry of `coefficients`, row by row. Each seed then adds
            its own draw from N(0, R·Rᵀ) to them.
        overdispersion: For Poisson rewards, their variance over their mean. They are then negative binomial.
        norm_bound: The bound on the norm of theta that policies are told; by default the norm without any draw.
    """

    contexts: np.ndarray
    coefficients: np.ndarray
    family: Family
    uncertainty: np.ndarray | None
    overdispersion: float | None
    norm_bound: float
    _true_bound: bool = eqx.field(repr=False)

    def __init__(
        self,
        *,
        contexts: Any,
        coefficients: Any,
        family: Family,
        uncertainty: Any = None,
        overdispersion: float | None = None,
        norm_bound: float | None = None,
    ) -> None:
        self.contexts = validation.array("contexts", contexts, ("row", "column"))
        self.coefficients = validation.array("coefficients", coefficients, ("item", "column"))
        self.family = checked_family(family)
        dim = self.coefficients.size
        if self.contexts.shape[1] != self.coefficients.shape[1]:
            raise InputError(
                f"contexts has {self.contexts.shape[1]} columns, but coefficients has {self.coefficients.shape[1]}"
            )
        if dim > DIM_LIMIT:
            raise InputError(f"items·columns is {dim:,}, and the limit is {DIM_LIMIT:,}")
        if self.family.half_line:
            raise InputError(f"{type(family).__name__} rewards need x·theta < 0, which contexts do not ensure")
        self.uncertainty = None
        if uncertainty is not None:
            self.uncertainty = validation.array("uncertainty", uncertainty, ("row", "column"))
            if self.uncertainty.shape != (dim, dim):
                raise InputError(f"uncertainty must have shape {(dim, dim)}, got {self.uncertainty.shape}")
        self.overdispersion = None
        if overdispersion is not None:
            self.overdispersion = validation.real("overdispersion", overdispersion, minimum=1)
            if not isinstance(family, Poisson):
                raise InputError("overdispersion is for Poisson rewards")
        self._true_bound = norm_bound is None
        self.norm_bound = checked_norm_bound(norm_bound, norm_of(item_theta(self.coefficients)))

    @property
    def unset_keywords(self) -> tuple[str, ...]:
        return ("norm_bound",) if self._true_bound else ()

    def instance(self, key: PRNGKeyArray) -> Instance:
        coefficients = jnp.asarray(self.coefficients)
        if self.uncertainty is not None:
            # In float32, so that both precisions meet the same draw.
            white = jax.random.normal(key, (coefficients.size,), jnp.float32)
            coefficients += (jnp.asarray(self.uncertainty) @ white).reshape(coefficients.shape)
        return _Users(self, item_theta(coefficients))
