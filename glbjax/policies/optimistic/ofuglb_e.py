"""The ellipsoidal form of Lee, Yun and Jun (2024)."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.confidence import radii
from glbjax.policies.parts.optimism import Centered, check_centered, diameter
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope


class OFUGLBe(Policy):
    """Optimism over an ellipsoid that holds OFUGLB's set: cheaper, with more regret (Lee, Yun and Jun 2024).

    With k = 1 + M·S·X for arms of norm up to X, the index is x·center + scale·gamma·‖x‖ in the norm of H⁻¹. Here gamma²
    = 2k·(1 + beta²), and H is the Hessian at the centre with the ridge k/(2S²). The index ignores the norm bound.
    On assortments X is twice the arm bound, and on outcomes √2 times, unless there is only one alternative.

    Args:
        delta: The probability that the confidence set may miss theta*.
        radius: "lipschitz", the paper's; or "curvature" or "mixing", which are as valid and usually much smaller.
        scale: Multiplies the radius. Below 1 it voids the guarantee.
    """

    delta: float = fields.probability("delta", 0.05)
    radius: str = fields.choice("radius", radii.RADII)
    scale: float = fields.positive("scale", 1.0)
    plays = ("arms", "assortments", "outcomes", "lists")
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope("Lee, Yun and Jun (2024)", "fit", scope.WHOLE_LINE, scope.FINITE)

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

    def confidence_set(self, problem: Problem, state: Centered) -> Ellipsoid:
        problem = problem.for_sets()
        concordance = problem.family.concordance_within(problem.norm_bound * problem.arm_bound)
        k = 1 + concordance * problem.norm_bound * diameter(problem)
        hessian = state.history.hessian(problem, state.center.theta, ridge=k / (2 * problem.norm_bound**2))
        return Ellipsoid(state.center.theta, hessian, self.scale * jnp.sqrt((1 + state.threshold) * 2 * k))

    def faded(self, state: Centered, share: Array) -> Centered:
        return state.faded(share)
