"""What every reward family provides."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax.validation import InputError

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)


def _derivative(fn: Callable[[Array], Array], z: Array) -> Array:
    z = jnp.asarray(z, float)
    return jax.jvp(fn, (z,), (jnp.ones_like(z),))[1]


class Family(eqx.Module):
    """Rewards with density proportional to exp((y·z - psi(z)) / g). Every method is elementwise in z.

    A subclass needs only `log_partition` and `sample`. The derivatives come from autodiff unless it overrides them.
    """

    self_concordance: ClassVar[float] = 1.0
    """M, such that |psi'''| <= M·psi'' for every z. On a half-line there is none: see `concordance`."""
    half_line: ClassVar[bool] = False
    """Whether psi is defined for z < 0 only."""

    _largest_natural: ClassVar[float] = math.inf
    """The largest z at which rewards can be drawn."""
    _curved: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    """Outside this range of z, psi is as good as straight."""

    @property
    def dispersion(self) -> ArrayLike:
        """g."""
        return 1.0

    @property
    def reward_range(self) -> tuple[float, float]:
        """The least and the greatest reward."""
        return -math.inf, math.inf

    @abc.abstractmethod
    def log_partition(self, z: Array) -> Array:
        """psi(z)."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        """One reward for each entry of z."""

    def mean(self, z: Array) -> Array:
        """psi'(z), the mean reward."""
        return _derivative(self.log_partition, self._in_domain(z))

    def curvature(self, z: Array) -> Array:
        """psi''(z), the slope of the mean."""
        return jnp.maximum(_derivative(self.mean, self._in_domain(z)), 0)

    def variance(self, z: Array) -> Array:
        """g·psi''(z), the variance of a reward."""
        return self.curvature(z) * self.dispersion

    def concordance(self, z: Array) -> Array:
        """A bound on |psi'''(z)| / psi''(z). Except on a half-line, it is `self_concordance`."""
        if self.half_line:
            return jnp.abs(_derivative(self.curvature, z)) / self.curvature(z)
        return jnp.full(jnp.shape(z), self.self_concordance)

    # The rest serves the solvers and the runner.

    def _in_domain(self, z: Array) -> Array:
        """z, and NaN outside the domain, where a formula might give a plausible number."""
        return jnp.where(z < 0, z, jnp.nan) if self.half_line else z

    def _natural(self, mean: Array) -> Array:
        """The z that has this mean, by bisection; NaN if there is none."""

        def point(u: Array) -> Array:
            return -jnp.exp(-u) if self.half_line else jnp.sinh(u)

        def halve(i: Array, u: Array) -> Array:
            return u + jnp.where(self.mean(point(u)) < mean, 8, -8) * 0.5**i

        z = point(jax.lax.fori_loop(0, 60, halve, jnp.zeros_like(mean)))
        return jnp.where(jnp.isclose(self.mean(z), mean, rtol=1e-3, atol=1e-6), z, jnp.nan)

    @property
    def _origin(self) -> float:
        """A plain point of the domain."""
        return -1.0 if self.half_line else 0.0

    @property
    def _dominating(self) -> "Family":
        """The family whose likelihood ratio is a supermartingale under these rewards. Confidence sets use it."""
        return self

    @property
    def _subgaussian(self) -> float | None:
        """A sub-Gaussian scale of the rewards, if one is known; by default Hoeffding's."""
        low, high = self.reward_range
        return (high - low) / 2 if math.isfinite(high - low) else None

    def _sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        """The sum of `count` rewards in one draw, in float64. A family that overrides this can be jumped."""
        raise NotImplementedError

    @property
    def _sums(self) -> bool:
        # A subclass that draws its own rewards has not inherited their sum.
        owner = next(kind for kind in type(self).__mro__ if "sample" in vars(kind))
        return "_sample_sum" in vars(owner)

    def residual(self, z: Array, count: Array, total: Array) -> Array:
        """count·mean(z) - total. A family overrides this where the difference would cancel."""
        return count * self.mean(z) - total

    def gap(self, best: Array, z: Array) -> Array:
        """mean(best) - mean(z). A family overrides this where the difference would cancel."""
        return jnp.where(best == z, 0, self.mean(best) - self.mean(z))

    def _slopes(self, z: Array, count: Array, total: Array) -> tuple[Array, Array]:
        """The residual and count·psi''(z), for a family that can share work between them."""
        return self.residual(z, count, total), count * self.curvature(z)

    def loss_change(self, z: Array, move: Array, count: Array, total: Array) -> Array:
        """The change in count·psi - total·z from z to z + move.

        Two losses would cancel over a short move, so there it is Taylor's formula, with the remainder by quadrature.
        """
        share = jnp.asarray((1 + _NODES) / 2, float).reshape(-1, *[1] * jnp.ndim(z + move))
        remainder = (_WEIGHTS.reshape(share.shape) / 2 * (1 - share) * self.curvature(z + share * move)).sum(axis=0)
        short = self.residual(z, count, total) * move + count * remainder * move**2
        long = count * (self.log_partition(z + move) - self.log_partition(z)) - total * move
        return jnp.where(self.self_concordance * jnp.abs(move) <= 1, short, long)

    def largest_curvature(self, bound: Array) -> Array:
        """L, a bound on psi'' over [-bound, bound]. Between the points of the grid, M limits its growth."""
        steepest = self.curvature(jnp.linspace(-1, 1, 1025) * bound).max()
        return steepest * jnp.exp(self.self_concordance * bound / 1024)

    def check_rewards(self, name: str, rewards: np.ndarray) -> None:
        """Refuses observed rewards outside the family's range."""
        low, high = self.reward_range
        if (outside := (rewards < low) | (rewards > high)).any():
            row = outside.argmax()
            raise InputError(
                f"{name} holds {rewards[row]:g} at row {row} (counting from 0), "
                f"but {type(self).__name__} rewards lie in [{low:g}, {high:g}]"
            )


def exp_change(z: Array, move: Array) -> Array:
    """exp(z + move) - exp(z), accurate for a small move and free of 0·inf for a large one."""
    return -jnp.sign(move) * jnp.exp(z + jnp.maximum(move, 0)) * jnp.expm1(-jnp.abs(move))


@jax.jit
def _derivatives_on_a_grid(family: Family) -> tuple[Array, ...]:
    z = -jnp.geomspace(1e-3, 10, 201) if family.half_line else jnp.linspace(-10, 10, 201)
    own = family.log_partition, family.mean, family.curvature
    return z, jnp.stack([fn(z) for fn in own]), jnp.stack([_derivative(fn, z) for fn in own])


def _check_definition(family: Family) -> None:
    """Refuses a user's family that the solvers would get wrong."""
    name = type(family).__name__
    with jax.enable_x64(True), jax.core.eval_context():
        z, values, slopes = jax.device_get(_derivatives_on_a_grid(family))
    psi, second, third = values[0], values[2], slopes[2]
    bad = ~np.isfinite([psi, second, third]).all(axis=0) | ((second <= 0) & (np.abs(z) <= 1))
    if bad.any():
        advice = "" if family.half_line else "; if it is defined for z < 0 only, set half_line = True"
        raise InputError(f"{name}'s log_partition is not smooth and strictly convex at z = {z[bad.argmax()]:g}{advice}")
    # Autodiff may be wrong at a kink in a formula, such as that of abs at 0, so a few points may differ.
    for method, stated, slope in zip(("mean", "curvature"), values[1:], slopes, strict=False):
        if np.isclose(stated, slope, rtol=1e-4, atol=1e-8).mean() < 0.9:
            raise InputError(
                f"{name}'s {method} does not follow from its log_partition. A family with a log_partition of its own "
                "should extend gb.protocol.Family, not another family"
            )
    clear = second > 1e-9 * second.max()  # elsewhere autodiff may have cancelled
    needed = np.abs(third[clear] / second[clear]).max()
    if not family.half_line and needed > family.self_concordance * (1 + 1e-4) + 1e-9:
        raise InputError(
            f"{name} has |psi'''| up to {needed:.4g} times psi'' on [-10, 10], but its self_concordance is "
            f"{family.self_concordance:g}; set that class attribute to a bound that holds for every z"
        )


def checked_family(family: Any) -> Family:
    """`family`, if it is one."""
    if not isinstance(family, Family):
        raise InputError(f"family must be a family object such as gb.families.Bernoulli(), got {family!r}")
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(family))
    if not (traced or type(family).__module__.startswith("glbjax.")):
        _check_definition(family)
    return family


def check_whole_line(family: Family, subject: str) -> None:
    """Refuses a family that is not defined on a whole ball of parameters."""
    if family.half_line:
        raise InputError(
            f"{subject} needs the family to be defined for every theta within the norm bound, but "
            f"{type(family).__name__} needs x·theta < 0, which no ball around 0 ensures"
        )
