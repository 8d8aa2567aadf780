"""What the policies for duels share."""

import math

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax.policies.parts.widened import Widened
from glbjax.protocol import Arm, Ellipsoid, Observation, Pairs, Problem

_GREATEST_LEAD = 10.0
"""Where no norm bound is given, as to an agent, the fit gives no item a greater lead than this."""


def pairs_of(observation: Observation) -> Pairs:
    assert isinstance(observation.arms, Pairs)
    return observation.arms


def refitted(problem: Problem, state: Widened, ridge: float, variant: str) -> Widened:
    """The state with a new fit. In the code of Di et al. (2024), its ridge is not the matrix's, and grows."""
    if variant == "code":
        fit = state.history.fit(problem, state.fit, ridge=2e-4 * jnp.maximum(state.gram.pulls, 1))
    else:
        # Without a bound, a few duels that all go one way give a huge lead, and that item then meets only itself.
        bound = jnp.where(jnp.isfinite(problem.norm_bound), problem.norm_bound, _GREATEST_LEAD / problem.arm_bound)
        fit = state.history.fit(problem, state.fit, ridge=ridge, norm_bound=bound)
    return state._replace(fit=fit)


def usual_ellipsoid(problem: Problem, state: Widened, ridge: float, scale: float) -> Ellipsoid:
    """That of the code of Di et al. (2024). Its radius is 2·√(d·ln T)."""
    radius = 2 * math.sqrt(problem.dim * math.log(problem.horizon))
    return Ellipsoid(state.fit.theta, state.gram.matrix(ridge), scale * radius)


def most_optimistic_pair(pairs: Pairs, ellipsoid: Ellipsoid, key: PRNGKeyArray) -> Arm:
    """The pair with the greatest sum of its two scores and its width."""
    scores = pairs.items.rows @ ellipsoid.center
    return pairs.argmax(scores[:, None] + scores + ellipsoid.radius * pairs.widths(ellipsoid.matrix), key)
