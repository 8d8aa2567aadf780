"""Saha (2021)."""

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax.policies.duels import duels
from glbjax.policies.parts.widened import Widened
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope


class MaxInP(Policy):
    """Plays the most informative pair among the items that may be the best (Saha 2021).

    An item is kept if, against every other, its fitted lead plus beta·‖x_i - x_j‖ is at least 0. The norm is that of
    the inverse of ridge·I + Σ z zᵀ, over the differences z that were played. It plays the widest pair of kept items.

    The constants are those of the code of Di et al. (2024): beta = 2·√(d·ln T), and no warm-up. The paper's own
    are unconfirmed, and these carry no guarantee.

    Args:
        scale: Multiplies beta.
        ridge: The ridge of the fit, and of the matrix that gives the norm.
        variant: By default, "paper", the fit has that ridge and stays within the norm bound. With "code" it has no
            bound and a ridge of 0.0002 for each duel, as in the code of Di et al. (2024), which biases it for good.
    """

    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float = fields.positive("ridge", 1e-3)
    variant: str = fields.variant()
    plays = ("pairs",)
    paper_scope = scope.Scope("Saha (2021)", "fit + K²·d", scope.BERNOULLI)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Widened:
        return Widened.start(problem)

    def select(
        self, problem: Problem, state: Widened, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Widened, Decision]:
        pairs = duels.pairs_of(observation)
        state = duels.refitted(problem, state, self.ridge, self.variant)
        ellipsoid = self.confidence_set(problem, state)
        scores = pairs.items.rows @ ellipsoid.center
        pair_widths = pairs.widths(ellipsoid.matrix)
        is_beaten = scores[:, None] - scores + ellipsoid.radius * pair_widths < 0
        kept = ~(is_beaten & pairs.items.available).any(axis=1)
        return state, Decision(arm=pairs.argmax(jnp.where(kept[:, None] & kept, pair_widths, -jnp.inf), key))

    def update(self, problem: Problem, state: Widened, feedback: Feedback, key: PRNGKeyArray) -> Widened:
        return state.add(feedback)

    def confidence_set(self, problem: Problem, state: Widened) -> Ellipsoid:
        return duels.usual_ellipsoid(problem, state, self.ridge, self.scale)
