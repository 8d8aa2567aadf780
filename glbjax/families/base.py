"""What every reward family provides, and the check that a user's own does so soundly."""

import abc
import functools
import math
import uuid
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from glbjax._backend import arithmetic, digests
from glbjax._backend.tracing import afresh, on_host
from glbjax.errors import InputError
from glbjax.validation import is_traced

# Gauss-Legendre quadrature on [-1, 1].
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)

# From M·|z| = 32 on, a tail that flattens as fast as M allows is straight to 1e-14, and exp(2M·z) still fits float32.
_TAIL_START = 32.0
# Where a tail is looked at, in multiples of its start: at zero, at the start, and then along the tail.
_TAIL_PROBES = np.array([0, 1, 0.75, 1.25, 2, 8, 1000])

Keep = Callable[[Array], Array]
"""An identity function, by which a family tells a solver that a value is worth computing only once."""


def derivative(fn: Callable[[Array], Array], z: Array) -> Array:
    """The derivative of an elementwise function at each entry of z."""
    z = jnp.asarray(z, float)
    _, slope = jax.jvp(fn, (z,), (jnp.ones_like(z),))
    return slope


class Family(eqx.Module):
    """Rewards with density proportional to exp((y·z - psi(z)) / g). Every method is elementwise in z.

    A subclass needs only `log_partition` and `sample`. The derivatives come from autodiff unless it overrides them.
    """

    self_concordance: ClassVar[float] = 1.0
    """M, such that |psi'''| <= M·psi'' for every z. On a half-line there is none: see `concordance`.

    A family on the whole line that has none sets it to infinity, and overrides `concordance_within`.
    """
    higher_concordance: ClassVar[float | None] = None
    """C, such that the third, fourth and fifth derivatives of psi are at most C·psi'' in size, for every z.

    With it a history of changing arms keeps a summary, from which most fits need not read the rows.
    """
    half_line: ClassVar[bool] = False
    """Whether psi is defined for z < 0 only."""
    largest_natural: ClassVar[float] = math.inf
    """The largest z at which rewards can be drawn."""
    curved_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    """Outside this range of z, psi is as good as straight."""

    @property
    def dispersion(self) -> ArrayLike:
        """g, the factor by which the variance of a reward exceeds psi''(z)."""
        return 1.0

    @property
    def reward_range(self) -> tuple[float, float]:
        """The least and the greatest reward."""
        return -math.inf, math.inf

    @abc.abstractmethod
    def log_partition(self, z: Array) -> Array:
        """psi(z), the logarithm of the normalising constant, times g."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        """One reward for each entry of z."""

    def mean(self, z: Array) -> Array:
        """psi'(z), the mean reward."""
        return derivative(self.log_partition, self._before_overflow(self._in_domain(z)))

    def curvature(self, z: Array) -> Array:
        """psi''(z), the slope of the mean."""
        return jnp.maximum(derivative(self.mean, self._in_domain(z)), 0)

    def variance(self, z: Array) -> Array:
        """g·psi''(z), the variance of a reward."""
        return self.curvature(z) * self.dispersion

    def concordance(self, z: Array) -> Array:
        """A bound on |psi'''(z)| / psi''(z). Except on a half-line, it is `self_concordance`."""
        if self.half_line:
            return jnp.abs(derivative(self.curvature, z)) / self.curvature(z)
        return jnp.full(jnp.shape(z), self.self_concordance)

    def concordance_within(self, bound: ArrayLike) -> ArrayLike:
        """M for the z within ±bound; by default `self_concordance`."""
        return self.self_concordance

    def _before_overflow(self, z: Array) -> Array:
        """z, moved in along a straight tail on which the formula of psi overflows, as log(cosh(z)) does.

        The mean is the same all along such a tail, but autodiff gives nonsense and then NaN there.
        """
        if self.half_line or not 0 < self.self_concordance < math.inf:
            return z
        z = jnp.asarray(z, float)
        probes = _TAIL_PROBES.reshape(-1, *[1] * z.ndim)
        for side in (-1, 1):
            edge = side * _TAIL_START / self.self_concordance
            means = derivative(self.log_partition, edge * probes)
            at_zero = means[0]
            at_edge = means[1]
            overflows = ~jnp.isfinite(means[2:])
            level = jnp.abs(means[2:] - at_edge) <= 1e-6 * jnp.abs(at_edge - at_zero)
            straight = overflows.any(axis=0) & level[0] & (level | overflows).all(axis=0)
            z = jnp.where(straight & (side * z > side * edge), edge, z)
        return z

    def _in_domain(self, z: Array) -> Array:
        """z, and NaN outside the domain, where a formula might give a plausible number."""
        return jnp.where(z < 0, z, jnp.nan) if self.half_line else z

    def inverse_mean(self, mean: Array) -> Array:
        """The z that has this mean, by bisection; NaN if there is none."""

        def point(u: Array) -> Array:
            """Stretches the range of the search, |u| < 16, over the domain."""
            if self.half_line:
                return -jnp.exp(-u)
            return jnp.sinh(u)

        def halve(iteration: Array, u: Array) -> Array:
            return u + jnp.where(self.mean(point(u)) < mean, 8, -8) * 0.5**iteration

        z = point(jax.lax.fori_loop(0, 60, halve, jnp.zeros_like(mean)))
        return jnp.where(jnp.isclose(self.mean(z), mean, rtol=1e-3, atol=1e-6), z, jnp.nan)

    @property
    def plain_point(self) -> float:
        """A z well inside the domain: 0, or -1 on a half-line."""
        return -1.0 if self.half_line else 0.0

    @property
    def dominating_family(self) -> "Family":
        """The family whose likelihood ratio is a supermartingale under these rewards. Confidence sets use it."""
        return self

    @property
    def subgaussian_scale(self) -> float | None:
        """A sub-Gaussian scale of the rewards, if one is known; by default Hoeffding's."""
        low, high = self.reward_range
        return (high - low) / 2 if math.isfinite(high - low) else None

    def sample_sum(self, key: PRNGKeyArray, z: Array, count: Array) -> Array:
        """The sum of `count` rewards in one draw, in float64. A family that overrides this can be jumped."""
        raise NotImplementedError

    @property
    def sums_in_one_draw(self) -> bool:
        """Whether `sample_sum` can be used."""
        # A subclass that draws its own rewards has not inherited their sum.
        owner = next(kind for kind in type(self).__mro__ if "sample" in vars(kind))
        return "sample_sum" in vars(owner)

    @property
    def can_be_summarised(self) -> bool:
        """Whether `higher_concordance` can be used."""
        # A subclass with formulas of its own has not inherited the bound.
        names = {"higher_concordance", "curvature", "residual", "loss_change"}
        owner = next(kind for kind in type(self).__mro__ if names & vars(kind).keys())
        return vars(owner).get("higher_concordance") is not None and not self.half_line

    def flatness(self, bound: Array) -> Array:
        """F, such that psi(y) >= psi(z) + psi'(z)·(y - z) + psi''(z)·(y - z)²/(2F) for all y and z within ±bound.

        The default follows from self-concordance. A smaller one lets the optimistic solve rule arms out sooner.
        """
        return 1 + self.concordance_within(bound) * bound

    def residual(self, z: Array, count: Array, total: Array) -> Array:
        """count·mean(z) - total. A family overrides this where the difference would cancel."""
        return count * self.mean(z) - total

    def gap(self, best: Array, z: Array) -> Array:
        """mean(best) - mean(z). A family overrides this where the difference would cancel."""
        return jnp.where(best == z, 0, self.mean(best) - self.mean(z))

    def fused_slopes(self, z: Array, count: Array, total: Array, keep: Keep) -> tuple[Array, Array]:
        """`residual` and count·psi''(z), as the solvers ask for them. A family overrides this to share their work.

        `keep(x)` is x. It tells the solver that x is costly, and should be computed only once.
        """
        return self.residual(z, count, total), count * self.curvature(z)

    def fused_loss_change(self, z: Array, move: Array, count: Array, total: Array, keep: Keep) -> Array:
        """`loss_change`, as the solvers ask for it, with `keep` as for `fused_slopes`."""
        return self.loss_change(z, move, count, total)

    def loss_change(self, z: Array, move: Array, count: Array, total: Array) -> Array:
        """The change in count·psi - total·z from z to z + move.

        Two losses would cancel over a short move, so there it is Taylor's formula, with the remainder by quadrature.
        """
        share = jnp.asarray((1 + _NODES) / 2, float).reshape(-1, *[1] * jnp.ndim(z + move))
        weights = _WEIGHTS.reshape(share.shape) / 2 * (1 - share)
        remainder = (weights * self.curvature(z + share * move)).sum(axis=0)
        short = self.residual(z, count, total) * move + count * remainder * move**2
        long = count * (self.log_partition(z + move) - self.log_partition(z)) - total * move
        return jnp.where(self.concordance_within(jnp.abs(z) + jnp.abs(move)) * jnp.abs(move) <= 1, short, long)

    def largest_curvature(self, bound: Array) -> Array:
        """L, a bound on psi'' over [-bound, bound]. Between the points of the grid, M limits its growth."""
        steepest = self.curvature(jnp.linspace(-1, 1, 1025) * bound).max()
        return steepest * jnp.exp(self.concordance_within(bound) * bound / 1024)

    def check_rewards(self, name: str, rewards: np.ndarray) -> None:
        """Refuses observed rewards outside the family's range."""
        low, high = self.reward_range
        outside = (rewards < low) | (rewards > high)
        if outside.any():
            row = outside.argmax()
            raise InputError(
                f"{name} holds {rewards[row]:g} at row {row} (counting from 0), "
                f"but {type(self).__name__} rewards lie in [{low:g}, {high:g}]"
            )


def exp_change(z: Array, move: Array) -> Array:
    """exp(z + move) - exp(z), accurate for a small move and free of 0·inf for a large one."""
    return -jnp.sign(move) * jnp.exp(z + jnp.maximum(move, 0)) * arithmetic.expm1(-jnp.abs(move))


class _Grid(NamedTuple):
    """A family's own formulas on a grid of z, and what autodiff makes of them."""

    z: Float[Array, " points"]
    values: Float[Array, "3 points"]
    """`log_partition`, `mean` and `curvature`."""
    slopes: Float[Array, "3 points"]
    """The derivative of each."""


@jax.jit
def _derivatives_on_a_grid(family: Family) -> _Grid:
    z = -jnp.geomspace(1e-3, 10, 201) if family.half_line else jnp.linspace(-10, 10, 201)
    methods = (family.log_partition, family.mean, family.curvature)
    values = jnp.stack([method(z) for method in methods])
    slopes = jnp.stack([derivative(method, z) for method in methods])
    return _Grid(z, values, slopes)


def _check_definition(family: Family) -> None:
    """Refuses a user's family that the solvers would get wrong."""
    name = type(family).__name__
    with on_host():
        z, values, slopes = jax.device_get(_derivatives_on_a_grid(family))
    psi, _, second = values
    _, _, third = slopes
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
    if not family.half_line:
        _check_flatness(family, z[clear], values[:, clear])
    if family.can_be_summarised:
        _check_higher_concordance(family, z[clear], second[clear])


@jax.jit
def _higher_derivatives(family: Family, z: Array) -> Array:
    """The third, fourth and fifth derivatives of psi."""
    methods = [family.curvature]
    for _ in range(3):
        methods.append(functools.partial(derivative, methods[-1]))
    return jnp.stack([method(z) for method in methods[1:]])


def _check_higher_concordance(family: Family, z: np.ndarray, curvature: np.ndarray) -> None:
    with on_host():
        ratios = np.asarray(_higher_derivatives(family, z)) / curvature
        beside = np.asarray(_higher_derivatives(family, z + 1e-7)) / curvature
    jumps = ~np.isclose(ratios, beside, rtol=1e-3, atol=1e-3).all(axis=0)
    if jumps.any():
        raise InputError(
            f"{type(family).__name__} has a higher_concordance, but the derivatives of its curvature jump at z = "
            f"{z[jumps.argmax()]:.3g}; write its formulas without abs or where, or set higher_concordance to None"
        )
    needed = np.abs(ratios).max()
    assert family.higher_concordance is not None
    if not needed <= family.higher_concordance * (1 + 1e-4) + 1e-9:
        raise InputError(
            f"{type(family).__name__} has a third, fourth or fifth derivative of up to {needed:.4g} times psi'' on "
            f"[-10, 10], but its higher_concordance is {family.higher_concordance:g}; set that class attribute to a "
            "bound that holds for every z, or to None"
        )


def _check_flatness(family: Family, z: np.ndarray, values: np.ndarray) -> None:
    """Tries the inequality that defines it on each pair of points."""
    if type(family).flatness is Family.flatness:
        return
    psi, mean, curvature = values[:, :, None]
    move = z - z[:, None]
    bounds = np.maximum(np.abs(z), np.abs(z[:, None]))
    with on_host():
        flatness = np.asarray(jax.vmap(family.flatness)(jnp.asarray(bounds.ravel()))).reshape(bounds.shape)
    least_rise = mean * move + curvature * move**2 / (2 * flatness)
    too_flat = psi.T - psi < least_rise - 1e-9 * (1 + np.abs(psi) + np.abs(psi.T))
    if too_flat.any():
        raise InputError(
            f"{type(family).__name__}'s flatness is too small at a bound of {bounds[too_flat].min():.3g}; "
            "raise it, or leave it at its default"
        )


def revision(family: Family) -> str | None:
    """A value for `afresh`: a digest of a user's formulas as they stand now, or None for a built-in family."""

    def formulas(own: Family, z: Array) -> Any:
        slopes = own.fused_slopes(z, z, z, jnp.asarray), own.residual(z, z, z)
        changes = own.fused_loss_change(z, z, z, z, jnp.asarray), own.loss_change(z, z, z, z)
        bounds = own.concordance(z), own.concordance_within(z), own.flatness(z), own.largest_curvature(z)
        return own.log_partition(z), own.mean(z), own.curvature(z), own.variance(z), slopes, changes, bounds

    if not digests.is_foreign(family):
        return None
    constants = [family.self_concordance, family.higher_concordance, family.half_line, family.curved_range]
    with on_host():
        code = jax.make_jaxpr(formulas)(family, np.zeros(()))
        if digests.has_users_part(code):
            return uuid.uuid4().hex
    return digests.digest([digests.of_program(code), family.reward_range, *constants])


def checked_family(family: Any) -> Family:
    """`family`, if it is one. A user's own has its formulas checked too, unless its fields are traced."""
    if not isinstance(family, Family):
        raise InputError(f"family must be a family object such as gb.families.Bernoulli(), got {family!r}")
    if digests.has_users_class(family) and not is_traced(family):
        with afresh(revision(family)):
            _check_definition(family)
    return family


def check_whole_line(family: Family, subject: str) -> None:
    """Refuses a family that is not defined on a whole ball of parameters."""
    if family.half_line:
        raise InputError(
            f"{subject} needs the family to be defined for every theta within the norm bound, but "
            f"{type(family).__name__} needs x·theta < 0, which no ball around 0 ensures"
        )
