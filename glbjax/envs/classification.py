"""A table of labelled rows, as a contextual bandit."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax._backend import keys
from glbjax.families.bernoulli import Bernoulli
from glbjax.protocol import Arm, ArmSet, Environment, FiniteArms, InputError, Instance, Observation, Problem

DIM_LIMIT = 2000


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
        if categories.nunique() > DIM_LIMIT // 2:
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
        if len(classes) < 2 or len(classes) * (rows.shape[1] + 1) > DIM_LIMIT:
            raise InputError(
                f"there must be at least 2 classes, and classes·(columns + 1) may be at most {DIM_LIMIT:,}; this table "
                f"has {len(classes):,} classes and {rows.shape[1]:,} columns that vary"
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
