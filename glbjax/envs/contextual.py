"""Problems in which each round has a context: items whose rewards depend on it, and tables of labelled rows."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from glbjax import validation
from glbjax.envs.stationary import checked_norm_bound, norm_of
from glbjax.families import Bernoulli, Poisson
from glbjax.families.base import checked_family
from glbjax.protocol import (
    Arm,
    ArmSet,
    Environment,
    Family,
    FiniteArms,
    InputError,
    Instance,
    Observation,
    Problem,
    keys,
    samplers,
)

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

    @property
    def follows_model(self) -> bool:
        return self.env.overdispersion is None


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


_TABLE_DIM = 2000


class _Rows(Instance):
    contexts: Array
    answers: Array
    key: PRNGKeyArray
    norm_bound: ArrayLike
    classes: int = eqx.field(static=True)
    rank: int = eqx.field(static=True)

    def _row(self, t: Array) -> Array:
        return keys.below(keys.for_round(self.key, t), len(self.answers))

    def problem(self, horizon: int) -> Problem:
        return Problem(
            family=Bernoulli(),
            dim=self.classes * self.contexts.shape[1],
            horizon=horizon,
            norm_bound=self.norm_bound,
            arm_bound=jnp.linalg.norm(self.contexts, axis=1).max(),
            rank=self.classes * self.rank,
        )

    def theta(self, state: None, t: Array) -> Array:
        return jnp.full(self.classes * self.contexts.shape[1], jnp.nan)

    @property
    def has_true_theta(self) -> bool:
        return False

    def arms(self, state: None, t: Array, key: PRNGKeyArray) -> ArmSet:
        copies = jnp.eye(self.classes)[:, :, None] * self.contexts[self._row(t)]
        return FiniteArms(copies.reshape(self.classes, -1))

    def pull(self, problem: Problem, state: None, observation: Observation, arm: Arm, key: PRNGKeyArray) -> Array:
        return (self.answers[self._row(observation.t)] == arm.index).astype(float)

    def regret(self, problem: Problem, state: None, observation: Observation, arm: Arm) -> Array:
        best = observation.arms.available[self.answers[self._row(observation.t)]]
        mistake = best - self.pull(problem, state, observation, arm, self.key)
        return jnp.where(observation.arms.offers(arm), mistake, jnp.nan)


def _is_blank(label: Any) -> bool:
    if isinstance(label, str):
        return label == ""
    return label is None or label != label  # the second is a NaN


def _with_indicators(features: Any) -> Any:
    """The table with its columns of text as indicators. Anything that is no such table is left for the usual checks."""
    import pandas as pd  # slow to import

    if not isinstance(features, pd.DataFrame):
        cells = features if isinstance(features, np.ndarray) else np.array(features, object)
        if cells.ndim != 2 or cells.dtype.kind not in "OU":
            return features
        features = pd.DataFrame(cells)
    parts = []
    for name, column in features.items():
        as_numbers = pd.to_numeric(column.astype(object), errors="coerce")
        is_blank = column.isna() | (column.astype(str).str.strip() == "")
        is_word = as_numbers.isna() & ~is_blank
        is_text = isinstance(column.dtype, pd.CategoricalDtype) or is_word.mean() > 0.5
        bad = is_blank if is_text else as_numbers.isna()
        if bad.any():
            row = int(bad.argmax())
            raise InputError(
                f"features holds {column.iloc[row]!r} at row {row} (counting from 0) of the column {name!r}, which "
                f"otherwise holds {'categories' if is_text else 'numbers'}; correct that entry"
            )
        if not is_text:
            parts.append(as_numbers)
            continue
        categories = column.astype(str).str.strip().str.casefold()
        if categories.nunique() > _TABLE_DIM // 2:
            raise InputError(f"the column {name!r} has {categories.nunique():,} categories, which is too many; drop it")
        parts.append(pd.get_dummies(categories, drop_first=True))
    return pd.concat(parts, axis=1).astype(float) if parts else features


class Classification(Environment):
    """Each round shows a random row of a table. The arms are the classes, and the row's own pays 1.

    Regret counts the mistakes. The columns are standardised, less those that are constant, and get an intercept. Each
    class has its own copy of them. That makes classes·(columns + 1) features, of at most 2,000, and no theta*.

    Args:
        features: A table of shape (rows, columns). A column of text becomes an indicator for each category but the
            first.
        labels: Each row's class, as numbers or text. The arms are the classes in sorted order.
        norm_bound: The bound on the norm of theta that policies are told.
    """

    _contexts: np.ndarray
    _answers: np.ndarray
    norm_bound: float
    _classes: int = eqx.field(static=True)
    _rank: int = eqx.field(static=True, repr=False)

    def __init__(self, *, features: Any, labels: Any, norm_bound: float = 10.0) -> None:
        if validation.is_traced((features, labels)):
            raise InputError("features and labels decide the number of arms and features, so they cannot be traced")
        rows = validation.array("features", _with_indicators(features), ("row", "column"))
        labels = np.asarray(labels)
        if labels.shape != rows.shape[:1]:
            raise InputError(f"labels must have one entry for each of the {len(rows):,} rows, got shape {labels.shape}")
        blank = [_is_blank(label) for label in labels]
        if any(blank):
            raise InputError(f"labels is blank at row {blank.index(True)} (counting from 0)")
        if len({type(label) for label in labels}) > 1:
            labels = labels.astype(str)  # numbers and text cannot be sorted together
        classes, answers = np.unique(labels, return_inverse=True)
        rows = rows[:, np.ptp(rows, axis=0) > 0]
        if len(classes) < 2 or len(classes) * (rows.shape[1] + 1) > _TABLE_DIM:
            raise InputError(
                f"there must be at least 2 classes, and classes·(columns + 1) may be at most {_TABLE_DIM:,}; this "
                f"table has {len(classes):,} classes and {rows.shape[1]:,} columns that vary"
            )
        self._contexts = np.c_[np.ones(len(rows)), (rows - rows.mean(axis=0)) / rows.std(axis=0)]
        self._answers = answers.astype(np.int32)
        self._classes = len(classes)
        self.norm_bound = validation.real("norm_bound", norm_bound, minimum=0, strict=True)
        self._rank = validation.rank(self._contexts)

    @property
    def features(self) -> np.ndarray:
        """The standardised columns."""
        return self._contexts[:, 1:]

    @property
    def labels(self) -> np.ndarray:
        """The arm that each row's class is."""
        return self._answers

    def instance(self, key: PRNGKeyArray) -> Instance:
        contexts = jnp.asarray(self._contexts)
        answers = jnp.asarray(self._answers)
        return _Rows(contexts, answers, key, self.norm_bound, self._classes, self._rank)
