"""What the policies for duels share."""

import math

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax.core.arms import Arm
from glbjax.core.pairs import Pairs
from glbjax.core.problem import Problem
from glbjax.core.records import Observation
from glbjax.core.sets import Ellipsoid
from glbjax.policies.parts.widened import Widened


def pairs_of(observation: Observation) -> Pairs:
    assert isinstance(observation.arms, Pairs)
    return observation.arms


def refitted(problem: Problem, state: Widened, ridge: float, variant: str) -> Widened:
    """The state with a new fit. In the code of Di et al. (2024), its ridge is not the matrix's, and grows."""
    of_fit = 2e-4 * jnp.maximum(state.gram.pulls, 1) if variant == "code" else ridge
    return state._replace(fit=state.history.fit(problem, state.fit, ridge=of_fit))


def usual_ellipsoid(problem: Problem, state: Widened, ridge: float, scale: float) -> Ellipsoid:
    """That of the code of Di et al. (2024). Its radius is 2·√(d·ln T)."""
    radius = 2 * math.sqrt(problem.dim * math.log(problem.horizon))
    return Ellipsoid(state.fit.theta, state.gram.matrix(ridge), scale * radius)


def most_optimistic_pair(pairs: Pairs, ellipsoid: Ellipsoid, key: PRNGKeyArray) -> Arm:
    """The pair with the greatest sum of its two scores and its width."""
    scores = pairs.items.rows @ ellipsoid.center
    return pairs.argmax(scores[:, None] + scores + ellipsoid.radius * pairs.widths(ellipsoid.matrix), key)
