"""The index for arms with several outcomes: the mean revenue, with a bonus of the first order and one of the second."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.protocol import Arm, ArmSet, Ellipsoid
from glbjax.protocol.matrices import eigenvalues, raised, whitened
from glbjax.protocol.outcomes import OutcomeSet


def indices(ellipsoid: Ellipsoid, arms: OutcomeSet) -> Array:
    """rho·p + beta·√(g·Cg) + 3R·beta²·(the greatest eigenvalue of C), for each arm.

    Here rho has the revenues, and R is its norm. p has the probabilities at the centre, and g is the gradient of rho·p
    in the utilities. C is the covariance of the utilities under the inverse of the ellipsoid's matrix.
    """
    revenues = jnp.asarray(arms.kind.revenues)
    chances = arms.kind.model.mean(arms.scores(ellipsoid.center).reshape(-1, len(revenues)))
    means = (chances * revenues).sum(axis=1)
    slopes = chances * (revenues - means[:, None])
    white = whitened(raised(ellipsoid.matrix), arms.rows).reshape(*chances.shape, -1)
    first_order = jnp.linalg.norm((slopes[..., None] * white).sum(axis=1), axis=1)
    covariances = (white[:, :, None] * white[:, None]).sum(axis=3)
    second_order = 3 * jnp.linalg.norm(revenues) * jax.vmap(eigenvalues)(covariances)[:, -1]
    return means + ellipsoid.radius * first_order + ellipsoid.radius**2 * second_order


def most_promising(ellipsoid: Ellipsoid, arms: ArmSet, key: PRNGKeyArray) -> Arm:
    """The arm of greatest index."""
    assert isinstance(arms, OutcomeSet)
    return arms.of(arms.arms.argmax(indices(ellipsoid, arms), key))
