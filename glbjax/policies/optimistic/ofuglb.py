"""Lee, Yun and Jun (2024), Theorems 3.1 and 4.1."""

from jaxtyping import Array, PRNGKeyArray

from glbjax.confidence import radii
from glbjax.policies.parts.optimism import Centered, check_centered
from glbjax.protocol import Decision, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.sets import SublevelSet


class OFUGLB(Policy):
    """Optimism over the likelihood-ratio confidence set (Lee, Yun and Jun 2024).

    Each round plays the arm with the greatest max of x·theta over the set of `gb.confidence.likelihood_ratio`. The
    maximum is over that set itself, not over an ellipsoid in its place.

    The set's centre is the maximum-likelihood estimate within the norm bound, with no ridge. With Poisson rewards, S·X
    may be at most 50.

    Args:
        delta: The probability that the set ever misses theta*.
        radius: "lipschitz", the paper's; or "curvature" or "mixing", which are as valid and usually much smaller.
        scale: Multiplies the radius, and so the threshold by its square. Below 1 it voids the guarantee.
    """

    delta: float = fields.probability("delta", 0.05)
    radius: str = fields.choice("radius", radii.RADII)
    scale: float = fields.positive("scale", 1.0)
    plays = ("arms", "assortments", "outcomes", "lists")
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope("Lee, Yun and Jun (2024)", "fit + search", scope.WHOLE_LINE, scope.FINITE)
    uneven_work = True

    def check(self, problem: Problem) -> None:
        check_centered(type(self).__name__, problem, self.radius)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Centered:
        return Centered.start(problem, self.radius)

    def select(
        self, problem: Problem, state: Centered, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Centered, Decision]:
        state = state.refitted(problem)
        state = state._replace(threshold=state.valid_threshold(problem, self.radius, self.delta))
        return state, Decision(arm=self.confidence_set(problem, state).best(observation.arms, key))

    def update(self, problem: Problem, state: Centered, feedback: Feedback, key: PRNGKeyArray) -> Centered:
        return state.add(problem, feedback)

    def confidence_set(self, problem: Problem, state: Centered) -> SublevelSet:
        return state.history.sublevel_set(problem, state.center, self.scale**2 * state.threshold)

    def faded(self, state: Centered, share: Array) -> Centered:
        return state.faded(share)
