"""The constants that the papers' widths are written in. The papers assume arms of norm at most 1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from glbjax._backend import tracing
from glbjax.errors import InputError
from glbjax.families.base import revision
from glbjax.protocol.policy import Policy
from glbjax.protocol.problem import Problem

tolerance = tracing.tolerance

# The widths hold kappa², and float32 ends at 3e38.
_KAPPA_LIMIT = 1e13


def noise_scale(problem: Problem) -> Array:
    """sigma. Where the rewards are not sub-Gaussian, their greatest standard deviation stands in, or that at z = -1."""
    family = problem.family
    if family.subgaussian_scale is not None:
        return jnp.asarray(family.subgaussian_scale, float)
    if family.half_line:
        return jnp.sqrt(family.variance(jnp.array(family.plain_point)))
    return jnp.sqrt(family.dispersion * Constants.of(problem).curvature)


class Constants(NamedTuple):
    """Those of the problem with its arms scaled into the unit ball."""

    bound: Array
    """S, the bound on the norm of theta*."""
    unit: Array
    """X². A paper's lambda times this is a ridge on the user's theta."""
    curvature: Array
    """L, the greatest psi'' within that bound."""
    kappa: Array
    """1 / the least psi'' within that bound."""

    @staticmethod
    def of(problem: Problem, margin: float = 0.0) -> "Constants":
        """With a `margin`, kappa is taken over a bound that is so much wider."""
        longest = jnp.asarray(problem.arm_bound, float)
        bound = longest * problem.norm_bound
        least = problem.family.curvature((bound + margin) * np.linspace(-1, 1, 17, dtype=bound.dtype)).min()
        return Constants(bound, longest**2, problem.family.largest_curvature(bound), 1 / least)

    def paper_ridge(self, ridge: ArrayLike | None, default: ArrayLike) -> Array:
        """lambda: the user's ridge in the paper's units, or else the paper's own."""
        return jnp.asarray(default if ridge is None else ridge / self.unit, float)


_compiled_constants = jax.jit(Constants.of)


def _constants(problem: Problem) -> Constants:
    """For the family's formulas as they stand now."""
    with tracing.afresh(revision(problem.family)):
        return _compiled_constants(problem)


def check_bounds(policy: Policy, problem: Problem) -> None:
    """The `check` of a policy whose widths hold the constants. It refuses a problem on which they are 0 or overflow."""
    name = type(policy).__name__
    bound = float(jnp.asarray(problem.norm_bound))
    longest = float(jnp.asarray(problem.arm_bound))
    if not (bound > 0 and longest > 0):
        raise InputError(
            f"{name} needs a positive norm_bound and a nonzero arm, and they are {bound:g} and {longest:g}"
        )
    most = float(_constants(problem).curvature)
    if not problem.family.half_line and not most <= _KAPPA_LIMIT**2:
        raise InputError(f"{name} needs a smaller norm_bound: within this one, a reward's variance can be {most:.3g}")


def check_kappa(policy: Policy, problem: Problem) -> None:
    """The same for one whose widths hold kappa too."""
    check_bounds(policy, problem)
    constants = _constants(problem)
    if not constants.kappa <= _KAPPA_LIMIT:
        raise InputError(
            f"{type(policy).__name__} needs kappa to be at most {_KAPPA_LIMIT:g}. Here it is {constants.kappa:.3g}, "
            f"since norm_bound times the longest arm's norm is {constants.bound:g}"
        )
