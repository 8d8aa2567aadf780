"""Bengs, Saha and Hüllermeier (2022)."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.duels import duels
from glbjax.policies.parts.widened import Widened
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, keys, scope
from glbjax.protocol.matrices import solve, widths


def _informative(state: Widened, rows: Array) -> Array:
    """The items, less the part that they all share in directions in which no two have ever differed."""
    mean = rows.mean(axis=0)
    spread = (rows - mean).T @ (rows - mean) / len(rows) + state.gram.matrix() / jnp.maximum(state.gram.pulls, 1)
    tiny = 1e-5 * (jnp.trace(spread) + (jnp.trace(spread) == 0))
    return rows - tiny * solve(spread + tiny * jnp.eye(len(mean)), mean)


class CoLSTIM(Policy):
    """Plays a perturbed leader against its strongest rival (Bengs, Saha and Hüllermeier 2022).

    The first item has the greatest x·theta + e·‖x‖, where e is a Gumbel draw that is clipped to ±√(d·ln T). The second
    has the greatest x·theta + beta·‖x - x_first‖. The fit, the norm and beta are those of `MaxInP`.

    With probability min(1, d·ln(dT)/√t), all items share one draw. That follows the code of Di et al. (2024). The paper
    may have the reverse; that is unconfirmed. Unlike in the code, ‖x‖ leaves out an intercept, and anything else that
    all items share. No duel can teach about that, so its noise would never fall.

    Args:
        scale: Multiplies both kinds of exploring: beta, and the Gumbel draws.
        ridge: The ridge of the fit, and of the matrix that gives the norm.
        variant: By default, "paper", the fit has that ridge and stays within the norm bound. With "code" it has no
            bound and a ridge of 0.0002 for each duel, as in the code of Di et al. (2024), which biases it for good.
    """

    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float = fields.positive("ridge", 1e-3)
    variant: str = fields.variant()
    plays = ("pairs",)
    paper_scope = scope.Scope("Bengs, Saha and Hüllermeier (2022)", "fit + K·d²", scope.BERNOULLI)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Widened:
        return Widened.start(problem)

    def select(
        self, problem: Problem, state: Widened, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Widened, Decision]:
        pairs = duels.pairs_of(observation)
        state = duels.refitted(problem, state, self.ridge, self.variant)
        ellipsoid = self.confidence_set(problem, state)
        rows = pairs.items.rows
        noise_key, coin_key, first_key, second_key = jax.random.split(key, 4)
        limit = math.sqrt(problem.dim * math.log(problem.horizon))
        noise = jnp.clip(keys.gumbel(noise_key, (len(rows),)), -limit, limit)
        chance = problem.dim * math.log(problem.dim * problem.horizon) / jnp.sqrt(observation.t)
        noise = jnp.where(keys.uniform(coin_key, ()) <= chance, noise[0], noise)

        scores = rows @ ellipsoid.center
        first = pairs.items.argmax(
            scores + self.scale * noise * widths(ellipsoid.matrix, _informative(state, rows)), first_key
        )
        second = pairs.items.argmax(scores + ellipsoid.widths(rows - first.features), second_key)
        return state, Decision(arm=pairs.of(first, second))

    def update(self, problem: Problem, state: Widened, feedback: Feedback, key: PRNGKeyArray) -> Widened:
        return state.add(feedback)

    def confidence_set(self, problem: Problem, state: Widened) -> Ellipsoid:
        return duels.usual_ellipsoid(problem, state, self.ridge, self.scale)
