"""The multinomial-logit model of a choice."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax._backend import keys
from glbjax.families.base import Family
from glbjax.families.logistic import Bernoulli


class Multinomial(Family):
    """One of some alternatives is taken, or none. Alternative i has the weight exp(z_i), and none has `outside`.

    The methods are not elementwise: the last axis of z lists the alternatives, with -inf for one that is not on offer.
    The derivatives of the loss are cumulants, so the bounds on them hold with the range of z, counting 0, for |z|.

    Attributes:
        outside: The weight of taking none.
        spread: Two alternatives' features, counting 0, are at most this many times the longest apart.
    """

    outside: ArrayLike
    spread: float = eqx.field(static=True)

    higher_concordance: ClassVar[float | None] = 1.25
    """docs/explanation/changing-arms.md derives it."""

    @property
    def reward_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def _log_odds(self, z: Array) -> Array:
        """Those of taking any alternative."""
        return jax.nn.logsumexp(z, axis=-1) - jnp.log(self.outside)

    def log_partition(self, z: Array) -> Array:
        none = jnp.broadcast_to(jnp.log(self.outside), (*z.shape[:-1], 1))
        return jax.nn.logsumexp(jnp.concatenate([none, z], axis=-1), axis=-1)

    def mean(self, z: Array) -> Array:
        """The probability of each alternative."""
        top = jnp.maximum(z.max(axis=-1, keepdims=True), 0)
        weights = jnp.exp(z - top)
        return weights / (weights.sum(axis=-1, keepdims=True) + self.outside * jnp.exp(-top))

    def sample(self, key: PRNGKeyArray, z: Array) -> Array:
        """For one choice: 1 for the alternative that is taken, and 0 for the others."""
        takes_any = Bernoulli().sample(key, self._log_odds(z))
        taken = jnp.argmax(z + keys.gumbel(keys.pair(key)[0], z.shape))
        return takes_any * (jnp.arange(len(z)) == taken)
