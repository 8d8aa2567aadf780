"""Arms whose true means need not follow the learner's model."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax._backend.tracing import on_host
from glbjax.envs.stationary import Stationary, check_natural, checked_norm_bound, constant_columns, norm_of
from glbjax.families import Gaussian, Poisson
from glbjax.families.base import checked_family
from glbjax.families.logistic import Logistic
from glbjax.protocol import (
    Environment,
    Family,
    FiniteArms,
    InputError,
    Instance,
    Movable,
    Observation,
    Problem,
    samplers,
)
from glbjax.protocol.arms import Arm, ArmSet
from glbjax.validation import is_traced

Rewards = Family | Callable[[PRNGKeyArray, Array], Array]


class _Means(Movable):
    """One seed's means. It is a `Movable`, so that `Drifting` can turn the part of them that the model explains."""

    model: Stationary
    means: Array
    natural: Array
    """The z at which the learner's family has those means."""
    source: Family
    """The family that draws the rewards, with its own z for each arm in `drawn_at`."""
    drawn_at: Array
    overdispersion: ArrayLike | None
    frame: Array
    """The matrix that whitens theta, and its pseudo-inverse."""
    draw: Any = eqx.field(static=True)

    def moved(self, theta: Array) -> "_Means":
        natural = self.natural + self.model.source.rows @ (theta - self.truth)
        means = self.model.family.mean(natural)
        return dataclasses.replace(self, means=means, drawn_at=self.source.inverse_mean(means))

    def whitened(self) -> Array:
        return self.frame[0] @ self.truth

    def coloured(self, white: Array) -> Array:
        return self.truth + self.frame[1] @ (white - self.whitened())

    def highest(self) -> Array:
        rows = jnp.where(self.constant, 0, self.model.source.rows @ self.frame[1])
        white = jnp.where(self.constant, 0, self.whitened())
        return (self.natural - rows @ white + jnp.linalg.norm(rows, axis=1) * jnp.linalg.norm(white)).max()

    def problem(self, horizon: int) -> Problem:
        return self.model.problem(horizon)

    def arms(self, state: None, t: Array, key: PRNGKeyArray) -> ArmSet:
        return self.model.arms(state, t, key)

    def pull(self, problem: Problem, state: None, observation: Observation, arm: Arm, key: PRNGKeyArray) -> Array:
        mean = self.means[arm.index]
        if self.draw is not None:
            return self.draw(key, mean)
        if self.overdispersion is None:
            return self.source.sample(key, self.drawn_at[arm.index])
        return samplers.negative_binomial(key, mean, self.overdispersion)

    def pull_repeatedly(self, problem: Problem, state: None, arm: Arm, count: Array, key: PRNGKeyArray) -> Array | None:
        if self.draw is not None or not self.source.sums_in_one_draw:
            return None
        if self.overdispersion is None:
            return self.source.sample_sum(key, self.drawn_at[arm.index], count)
        # A sum of such counts is one too, with the same overdispersion.
        return samplers.negative_binomial(key, count * self.means[arm.index], self.overdispersion)

    def regret(self, problem: Problem, state: None, observation: Observation, arm: Arm) -> Array:
        best = jnp.where(observation.arms.available, self.means, -jnp.inf).max()
        return jnp.where(observation.arms.offers(arm), best - self.means[arm.index], jnp.nan)


class GivenMeans(Environment):
    """Fixed arms with given true means, which the learner's model need not fit.

    Args:
        arms: Features, of shape (arms, dim).
        means: Each arm's mean reward.
        family: The family that policies assume.
        rewards: Another family to draw the rewards from, at those means; or a JAX function (key, mean) -> reward.
        overdispersion: For Poisson rewards, their variance over their mean. Above 1 they are negative binomial.
        evidence: The pulls that each mean is worth, if it is uncertain. Each seed then draws its own means from the
            beta, gamma or normal distribution with that mean and weight.
        theta: The model's best account of the means; by default least squares on their natural parameters. It sets
            the default `norm_bound`, and it is what `Drifting` moves and coverage tests.
        norm_bound: The bound on the norm of theta that policies are told.
    """

    arms: np.ndarray
    means: np.ndarray
    family: Family
    _source: Family | None = eqx.field(repr=False)
    _draw: Any = eqx.field(static=True, repr=False)
    overdispersion: float
    evidence: np.ndarray | None
    theta: np.ndarray | None
    norm_bound: float
    _theta: np.ndarray = eqx.field(repr=False)
    _frame: np.ndarray = eqx.field(repr=False)
    _true_bound: bool = eqx.field(repr=False)
    _dispersed: bool = eqx.field(static=True, repr=False)
    _rank: int = eqx.field(static=True, repr=False)

    def __init__(
        self,
        *,
        arms: Any,
        means: Any,
        family: Family,
        rewards: Rewards | None = None,
        overdispersion: float = 1.0,
        evidence: Any = None,
        theta: Any = None,
        norm_bound: float | None = None,
    ) -> None:
        self.arms = validation.array("arms", arms, ("arm", "feature"))
        self.family = checked_family(family)
        self.means = _vector("means", means, "arm", len(self.arms))
        self._draw = rewards if callable(rewards) else None
        self._source = None if rewards is None or callable(rewards) else checked_family(rewards)
        source = self._source or family
        natural = _checked_natural(family, self.means)
        _checked_natural(source, self.means)

        self.overdispersion = validation.real("overdispersion", overdispersion, minimum=1)
        self._dispersed = is_traced(self.overdispersion) or self.overdispersion > 1 + samplers.LEAST_EXCESS
        if self._dispersed and (self._draw or not isinstance(source, Poisson)):
            raise InputError("overdispersion is for Poisson rewards")
        self.evidence = None if evidence is None else _vector("evidence", evidence, "arm", len(self.arms))
        if self.evidence is not None and not is_traced(self.evidence) and (self.evidence <= 0).any():
            raise InputError(
                f"evidence must be positive, and is not for arm {self.evidence.argmin()} (counting from 0)"
            )
        if self.evidence is not None and not isinstance(family, Logistic | Poisson | Gaussian):
            raise InputError("evidence needs a Bernoulli, binomial, Poisson or Gaussian family")

        self.theta = None if theta is None else _vector("theta", theta, "feature", self.arms.shape[1])
        self._theta = _least_squares(self.arms, natural) if self.theta is None else self.theta
        self._true_bound = norm_bound is None
        self.norm_bound = checked_norm_bound(norm_bound, norm_of(self._theta))
        self._rank = validation.rank(self.arms)
        self._frame = _frame(self.arms)

    @property
    def rewards(self) -> Rewards | None:
        return self._source or self._draw

    @property
    def unset_keywords(self) -> tuple[str, ...]:
        return ("norm_bound",) if self._true_bound else ()

    def _drawn_means(self, key: PRNGKeyArray) -> Array:
        family = self.family
        means = jnp.asarray(self.means)
        if self.evidence is None:
            return means
        # In float32, so that both precisions meet the same ones.
        with jax.enable_x64(False):
            mean = jnp.asarray(means, float)
            weight = jnp.asarray(self.evidence, float)
            if isinstance(family, Gaussian):
                white = jax.random.normal(key, mean.shape)
                drawn = mean + jnp.asarray(family.sigma, float) * white / jnp.sqrt(weight)
            elif isinstance(family, Poisson):
                drawn = jnp.where(mean > 0, samplers.gamma(key, mean * weight) / weight, 0)
            else:
                shapes = jnp.stack([mean, family.reward_range[1] - mean]) * weight
                logs = samplers.log_gamma(key, shapes) + jnp.log(jnp.maximum(shapes, 1))
                drawn = family.mean(logs[0] - logs[1])
        return drawn.astype(float)

    def instance(self, key: PRNGKeyArray) -> Instance:
        arms = FiniteArms(self.arms)
        model = Stationary.given(self.arms, self._theta, self.family, arms, self.norm_bound, self._rank)
        source = self._source or self.family
        means = self._drawn_means(jax.random.fold_in(key, 0))
        return _Means(
            truth=model.truth,
            constant=model.constant,
            model=model,
            means=means,
            natural=self.family.inverse_mean(means),
            source=source,
            drawn_at=source.inverse_mean(means),
            overdispersion=self.overdispersion if self._dispersed else None,
            frame=jnp.asarray(self._frame),
            draw=self._draw,
        )


def _library(*arrays: Any) -> Any:
    """NumPy, which works in float64, unless an array is being traced."""
    return jnp if is_traced(arrays) else np


def _least_squares(arms: np.ndarray, natural: np.ndarray) -> np.ndarray:
    """The theta that best gives these natural parameters. A mean at the end of its range has none, and so no say."""
    library = _library(arms, natural)
    inner = library.isfinite(natural)
    return library.linalg.lstsq(library.where(inner[:, None], arms, 0), library.where(inner, natural, 0))[0]


def _frame(arms: np.ndarray) -> np.ndarray:
    """Coordinates of theta in which a constant feature's is the mean of x·theta, and the rest's norm is its spread."""
    library = _library(arms)
    constant = constant_columns(arms)
    level = library.where(constant, arms[0], 0)
    center = library.where(level.any() & ~constant, arms.mean(axis=0), 0)
    varying = library.where(constant, 0, arms - center) / len(arms) ** 0.5
    _, singular, axes = library.linalg.svd(varying, full_matrices=False)
    kept = singular > 1e-5 * singular.max()
    root = (axes.T * library.where(kept, singular, 0)) @ axes
    inverse = (axes.T / library.where(kept, singular, np.inf)) @ axes
    shift = library.outer(level, center) / library.where(level.any(), level @ level, 1)
    return library.stack([root + library.diag(constant) + shift, inverse + library.diag(constant) - shift @ inverse])


def _vector(name: str, value: Any, axis: str, length: int) -> np.ndarray:
    vector = validation.array(name, value, (axis,))
    if len(vector) != length:
        raise InputError(f"{name} has {len(vector)} entries, but there are {length} {axis}s")
    return vector


def _checked_natural(family: Family, means: np.ndarray) -> np.ndarray:
    """The z of each mean. It refuses a mean that the family cannot have."""
    if is_traced((family, means)):
        return family.inverse_mean(jnp.asarray(means))  # type: ignore[return-value]
    with on_host():
        natural = np.asarray(family.inverse_mean(jnp.asarray(means)))
    bad = np.isnan(natural)
    if bad.any():
        raise InputError(
            f"arm {bad.argmax()} (counting from 0) has the mean {means[bad.argmax()]:g}, which "
            f"{type(family).__name__} rewards cannot have"
        )
    check_natural(family, natural.max(), f"arm {natural.argmax()} (counting from 0) has")
    return natural
