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
from glbjax.core.arms import Arm, ArmSet, FiniteArms
from glbjax.core.environment import Environment, Instance
from glbjax.core.records import Observation, Problem
from glbjax.envs.stationary import Movable, Stationary, check_natural, checked_norm_bound, constant_columns
from glbjax.errors import InputError
from glbjax.families import samplers
from glbjax.families.base import Family
from glbjax.families.checks import checked_family
from glbjax.families.gaussian import Gaussian
from glbjax.families.logistic import Logistic
from glbjax.families.poisson import Poisson

Rewards = Family | Callable[[PRNGKeyArray, Array], Array]


class _Means(Movable):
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
        rows, white = (
            jnp.where(self.constant, 0, one) for one in (self.model.source.rows @ self.frame[1], self.whitened())
        )
        return (self.natural - rows @ white + jnp.linalg.norm(rows, axis=1) * jnp.linalg.norm(white)).max()

    def problem(self, horizon: int) -> Problem:
        return self.model.problem(horizon)

    def theta(self, state: None, t: Array) -> Array:
        return self.truth

    def arms(self, state: None, t: Array, key: PRNGKeyArray) -> ArmSet:
        return self.model.arms(state, t, key)

    def pull(self, problem: Problem, state: None, observation: Observation, arm: Arm, key: PRNGKeyArray) -> Array:
        mean = self.means[arm.index]
        if self.draw is not None:
            return self.draw(key, mean)
        if self.overdispersion is None:
            return self.source.sample(key, self.drawn_at[arm.index])
        (rate_key, count_key), excess = jax.random.split(key), self.overdispersion - 1
        return samplers.poisson(count_key, jnp.where(mean > 0, excess * samplers.gamma(rate_key, mean / excess), 0))

    def regret(self, problem: Problem, state: None, observation: Observation, arm: Arm) -> Array:
        offered = jnp.isfinite(observation.arms._values(self.truth, arm)[1])
        return jnp.where(offered, self.means.max() - self.means[arm.index], jnp.nan)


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
        self.arms, self.family = validation.array("arms", arms, ("arm", "feature")), checked_family(family)
        self.means = _vector("means", means, "arm", len(self.arms))
        self._draw = rewards if callable(rewards) else None
        self._source = None if rewards is None or callable(rewards) else checked_family(rewards)
        source = self._source or family
        natural = _checked_natural(family, self.means)
        _checked_natural(source, self.means)

        self.overdispersion = validation.real("overdispersion", overdispersion, minimum=1)
        self._dispersed = self.overdispersion > 1 + 1e-6
        if self._dispersed and (self._draw or not isinstance(source, Poisson)):
            raise InputError("overdispersion is for Poisson rewards")
        self.evidence = None if evidence is None else _vector("evidence", evidence, "arm", len(self.arms))
        if self.evidence is not None and not (self.evidence > 0).all():
            raise InputError(
                f"evidence must be positive, and is not for arm {self.evidence.argmin()} (counting from 0)"
            )
        if self.evidence is not None and not isinstance(family, Logistic | Poisson | Gaussian):
            raise InputError("evidence needs a Bernoulli, binomial, Poisson or Gaussian family")

        self.theta = None if theta is None else _vector("theta", theta, "feature", self.arms.shape[1])
        # A mean at the end of its range has no natural parameter, and so no say.
        inner = np.isfinite(natural)
        self._theta = np.linalg.lstsq(self.arms[inner], natural[inner])[0] if self.theta is None else self.theta
        self._true_bound = norm_bound is None
        self.norm_bound = checked_norm_bound(norm_bound, float(np.linalg.norm(self._theta)))
        self._rank, self._frame = validation.rank(self.arms), _frame(self.arms)

    @property
    def rewards(self) -> Rewards | None:
        return self._source or self._draw

    def _drawn_means(self, key: PRNGKeyArray) -> Array:
        family, means = self.family, jnp.asarray(self.means)
        if self.evidence is None:
            return means
        # In float32, so that both precisions meet the same ones.
        with jax.enable_x64(False):
            mean, weight = jnp.asarray(means, float), jnp.asarray(self.evidence, float)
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
        arms, source = FiniteArms(self.arms), self._source or self.family
        longest, constant = jnp.linalg.norm(arms.rows, axis=1).max(), constant_columns(arms.rows)
        model = Stationary(jnp.asarray(self._theta), constant, self.family, arms, self.norm_bound, longest, self._rank)
        means = self._drawn_means(jax.random.fold_in(key, 0))
        natural, drawn_at = self.family.inverse_mean(means), source.inverse_mean(means)
        spread = self.overdispersion if self._dispersed else None
        return _Means(
            model.truth, constant, model, means, natural, source, drawn_at, spread, jnp.asarray(self._frame), self._draw
        )


def _frame(arms: np.ndarray) -> np.ndarray:
    """Coordinates of theta in which a constant feature's is the mean of x·theta, and the rest's norm is its spread."""
    constant = constant_columns(arms)
    level = np.where(constant, arms[0], 0)
    center = np.where(constant, 0, arms.mean(axis=0)) * level.any()
    _, singular, axes = np.linalg.svd(np.where(constant, 0, arms - center) / len(arms) ** 0.5, full_matrices=False)
    kept = singular > 1e-5 * singular.max()
    root, inverse = ((axes[kept].T * singular[kept] ** power) @ axes[kept] for power in (1, -1))
    shift = np.outer(level, center) / (level @ level or 1)
    return np.stack([root + np.diag(constant) + shift, inverse + np.diag(constant) - shift @ inverse])


def _vector(name: str, value: Any, axis: str, length: int) -> np.ndarray:
    vector = validation.array(name, value, (axis,))
    if len(vector) != length:
        raise InputError(f"{name} has {len(vector)} entries, but there are {length} {axis}s")
    return vector


def _checked_natural(family: Family, means: np.ndarray) -> np.ndarray:
    """The z of each mean. It refuses a mean that the family cannot have."""
    with jax.enable_x64(True), jax.core.eval_context():
        natural = np.asarray(family.inverse_mean(jnp.asarray(means)))
    if (bad := np.isnan(natural)).any():
        raise InputError(
            f"arm {bad.argmax()} (counting from 0) has the mean {means[bad.argmax()]:g}, which "
            f"{type(family).__name__} rewards cannot have"
        )
    check_natural(family, natural.max(), f"arm {natural.argmax()} (counting from 0) has")
    return natural
