"""Lee and Oh (2024)."""

from jaxtyping import PRNGKeyArray

from glbjax.policies.multinomial.mirror_descent import Descent
from glbjax.policies.online.steps import OnlineNewton
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import check_bounds


class OFUMNLPlus(Policy):
    """Optimism on assortments, around one step of online mirror descent for each round (Lee and Oh 2024).

    It offers the best assortment under the utilities x·theta + scale·beta·‖x‖ in the norm of H⁻¹, and keeps no history.
    The step size is eta = S + 1 + ln(size + 1)/2, and lambda = 84√2·eta·d.

    beta is that of the authors' code, oh-lab/OFU-MNL-plus, which fixes S = 1 and delta = 1. Where S and delta enter it
    is unconfirmed. `variant="code"` steps twice as far, does not project, and keeps beta at t = 1 and delta = 1. With
    unequal revenues that code also divides beta by 10 and clips the utilities, which is not copied.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius of the confidence set. 1 is the paper's value, and less explores less.
        ridge: The paper's lambda, on your own features. For items of norm at most 1, the default is the value above.
        radius: A constant to take the place of beta. With `ridge=1, radius=1` it learns far sooner, with no guarantee.
        variant: "paper" for the constants of the proof, or "code" for those of the authors' code, which carry no
            guarantee.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    radius: float | None = fields.nonnegative("radius", None)
    variant: str = fields.variant()

    plays = ("assortments",)
    proven_settings = {"scale": 1, "ridge": None, "radius": None, "variant": "paper"}
    paper_scope = scope.Scope("Lee and Oh (2024)", "K·d² + d³", scope.BERNOULLI)

    check = check_bounds

    def init(self, problem: Problem, key: PRNGKeyArray) -> OnlineNewton:
        return OnlineNewton.start(problem.dim)

    def select(
        self, problem: Problem, state: OnlineNewton, observation: Observation, key: PRNGKeyArray
    ) -> tuple[OnlineNewton, Decision]:
        return state, Decision(arm=self.confidence_set(problem, state).best(observation.arms, key))

    def update(self, problem: Problem, state: OnlineNewton, feedback: Feedback, key: PRNGKeyArray) -> OnlineNewton:
        return Descent.of(problem, self.ridge).step(state, feedback, as_in_code=self.variant == "code")

    def confidence_set(self, problem: Problem, state: OnlineNewton) -> Ellipsoid:
        descent = Descent.of(problem, self.ridge)
        beta = descent.beta(1.0, 1.0) if self.variant == "code" else descent.beta(state.gram.t, self.delta)
        return descent.ellipsoid(state, self.scale * (beta if self.radius is None else self.radius))
