"""The frames of the baselines that keep a confidence set, most often an ellipsoid."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax._backend.summation import RunningSum
from glbjax.core.policy import Policy
from glbjax.core.records import Decision, Observation, Problem
from glbjax.core.sets import Ellipsoid
from glbjax.policies.parts.constants import check_bounds
from glbjax.solvers.kernels.linalg import log_determinant, raised

VARIANTS = ("paper", "code")


class Gram(NamedTuple):
    """Σ weight·x xᵀ, and how many terms it has. A plain float32 sum would put widths 50% off after 20,000 pulls."""

    total: RunningSum
    pulls: Array

    @staticmethod
    def empty(dim: int) -> "Gram":
        return Gram(RunningSum.zeros((dim, dim)), jnp.zeros((), jnp.int32))

    def add(self, x: Array, weight: ArrayLike = 1.0) -> "Gram":
        return Gram(self.total.add(jnp.outer(x, x) * weight), self.pulls + 1)

    def matrix(self, ridge: ArrayLike) -> Array:
        return self.total.value + ridge * jnp.eye(len(self.total.value))

    def volume(self, ridge: ArrayLike) -> Array:
        """ln det(matrix / ridge)."""
        return log_determinant(raised(self.matrix(ridge) / ridge))

    @property
    def t(self) -> Array:
        """The round that follows these pulls."""
        return self.pulls + 1.0


class WidthPolicy(Policy):
    """A policy with a confidence level, a `scale` on its width, and a ridge that defaults to its paper's."""

    delta: float
    scale: float
    ridge: float | None
    _uses_kappa: ClassVar[bool] = False

    def __init__(self, *, delta: float = 0.05, scale: float = 1.0, ridge: float | None = None) -> None:
        self.delta = validation.probability("delta", delta)
        self.scale = validation.real("scale", scale, minimum=0)
        self.ridge = None if ridge is None else validation.real("ridge", ridge, minimum=0, strict=True)

    def check(self, problem: Problem) -> None:
        check_bounds(type(self).__name__, problem, self._uses_kappa)


class VariedPolicy(WidthPolicy):
    """One whose authors ran other constants than their paper proves."""

    variant: str = eqx.field(static=True)

    def __init__(
        self, *, delta: float = 0.05, scale: float = 1.0, ridge: float | None = None, variant: str = "paper"
    ) -> None:
        WidthPolicy.__init__(self, delta=delta, scale=scale, ridge=ridge)
        self.variant = validation.choice("variant", variant, VARIANTS)


class Ellipsoidal(WidthPolicy):
    """Plays the arm of greatest x·theta over its ellipsoid."""

    @abc.abstractmethod
    def ellipsoid(self, problem: Problem, state: Any) -> Ellipsoid:
        """The paper's set, before `scale`."""

    def confidence_set(self, problem: Problem, state: Any) -> Ellipsoid:
        found = self.ellipsoid(problem, state)
        return found._replace(radius=self.scale * found.radius)

    def scores(self, problem: Problem, ellipsoid: Ellipsoid, rows: Array) -> Array:
        return rows @ ellipsoid.center + ellipsoid.widths(rows)

    def select(self, problem: Problem, state: Any, observation: Observation, key: PRNGKeyArray) -> tuple[Any, Decision]:
        scores = self.scores(problem, self.confidence_set(problem, state), observation.arms.rows)
        return state, Decision(arm=observation.arms.argmax(scores, key))


class Sampling(Ellipsoidal):
    """Plays the best arm under a normal draw with the ellipsoid's shape and radius."""

    def select(self, problem: Problem, state: Any, observation: Observation, key: PRNGKeyArray) -> tuple[Any, Decision]:
        noise_key, tie_key = jax.random.split(key)
        return state, Decision(arm=observation.arms.best(self.confidence_set(problem, state).draw(noise_key), tie_key))
