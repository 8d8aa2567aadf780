"""OFUGLB for duels, which is this project's extension."""

import dataclasses

from jaxtyping import Array, PRNGKeyArray

from glbjax.confidence import radii
from glbjax.policies.duels import duels
from glbjax.policies.parts.optimism import Centered, check_centered
from glbjax.protocol import Decision, Feedback, FiniteArms, Observation, Policy, Problem, fields, keys, scope
from glbjax.protocol.sets import SublevelSet


class DuelingOFUGLB(Policy):
    """Plays the fit's best item against the one that could beat it by most. It is this project's extension of `OFUGLB`.

    `OFUGLB`'s set holds unchanged for the differences that were played. The second item has the greatest (x -
    x_first)·theta over the set. While the set holds theta*, each item's gap to the best is at most the set's width
    along the pair.

    Args:
        delta: The probability that the confidence set may miss theta*.
        radius: "lipschitz", the paper's; or "curvature" or "mixing", which are as valid and usually much smaller.
        scale: Multiplies the radius. Below 1 it voids the guarantee.
    """

    delta: float = fields.probability("delta", 0.05)
    radius: str = fields.choice("radius", radii.RADII)
    scale: float = fields.positive("scale", 1.0)
    plays = ("pairs",)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope("this project, after Lee, Yun and Jun (2024)", "fit + search", scope.BERNOULLI)
    uneven_work = True

    def check(self, problem: Problem) -> None:
        check_centered(type(self).__name__, problem, self.radius)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Centered:
        return Centered.start(problem, self.radius)

    def select(
        self, problem: Problem, state: Centered, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Centered, Decision]:
        pairs = duels.pairs_of(observation)
        items = pairs.items
        first_key, second_key = keys.pair(key)
        state = state.refitted(problem)
        state = state._replace(threshold=state.valid_threshold(problem, self.radius, self.delta))
        first = items.best(state.center.theta, first_key)
        leads = FiniteArms(items.rows - first.features, items.available if items.restricted else None)
        rival = self.confidence_set(problem, state).best(leads, second_key)
        second = dataclasses.replace(rival, features=items.rows[rival.index])
        return state, Decision(arm=pairs.of(first, second))

    def update(self, problem: Problem, state: Centered, feedback: Feedback, key: PRNGKeyArray) -> Centered:
        return state.add(problem, feedback)

    def confidence_set(self, problem: Problem, state: Centered) -> SublevelSet:
        return state.history.sublevel_set(problem, state.center, self.scale**2 * state.threshold)

    def faded(self, state: Centered, share: Array) -> Centered:
        return state.faded(share)
