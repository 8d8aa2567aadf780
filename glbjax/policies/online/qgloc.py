"""The quadratic form of Jun, Bhargava, Nowak and Willett (2017)."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.online.steps import PAPER, Conversion
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope, widths
from glbjax.protocol.constants import Constants, check_kappa, noise_scale
from glbjax.protocol.matrices import eigenvalues


class QGLOC(Policy):
    """`GLOC` with a bonus that is quadratic in the arm (Jun et al. 2017).

    With `GLOC`'s centre, matrix V and squared radius beta, the index is x·centre + beta^(1/4)·x·V⁻¹x / (4c·m). Here c =
    ((L + sigma)·kappa)^(-1/2), and m is the least norm of the round's nonzero arms over the root of V's greatest
    eigenvalue.

    The paper's hashing only speeds up the search for the best arm. Here that search is exact.

    Args:
        delta: The confidence set may miss theta* with twice this probability.
        scale: Multiplies the bonus, and leaves the confidence set as it is.
        ridge: Both lambda and epsilon of the paper, on your own features. For arms of norm at most 1, the default is 1.
        variant: "paper" for the constants of the proof, or "code" for those of the authors' code, which carry no
            guarantee.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    variant: str = fields.variant()
    proven_settings = {"scale": 1, "variant": "paper"}
    paper_scope = scope.Scope(PAPER, "K·d² + d³", scope.WHOLE_LINE, scope.FINITE, scope.SUBGAUSSIAN)
    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> Conversion:
        return Conversion.start(problem.dim)

    def select(
        self, problem: Problem, state: Conversion, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Conversion, Decision]:
        arms = observation.arms
        constants = Constants.of(problem)
        ellipsoid = self.confidence_set(problem, state)
        norms = jnp.linalg.norm(arms.rows, axis=1)
        shortest = norms.min(where=arms.available & (norms > 0), initial=jnp.inf)
        least_width = shortest / jnp.sqrt(eigenvalues(ellipsoid.matrix)[-1])
        balance = ((constants.curvature + noise_scale(problem)) * constants.kappa) ** -0.5
        bonus = jnp.sqrt(ellipsoid.radius) * widths(ellipsoid.matrix, arms.rows) ** 2 / (4 * balance * least_width)
        return state, Decision(arm=arms.argmax(arms.rows @ ellipsoid.center + self.scale * bonus, key))

    def update(self, problem: Problem, state: Conversion, feedback: Feedback, key: PRNGKeyArray) -> Conversion:
        return state.add(problem, feedback, self.ridge)

    def confidence_set(self, problem: Problem, state: Conversion) -> Ellipsoid:
        return state.ellipsoid(problem, self.ridge, self.delta, 1.0, self.variant)

    def diagnostics(self, state: Conversion) -> dict[str, Array]:
        return {"learner": state.learner.theta}
