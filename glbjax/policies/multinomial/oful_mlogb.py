"""Zhang and Sugiyama (2023)."""

from jaxtyping import PRNGKeyArray

from glbjax.policies.multinomial.mirror_descent import Descent
from glbjax.policies.multinomial.second_order import most_promising
from glbjax.policies.online.steps import OnlineNewton
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope
from glbjax.protocol.constants import check_bounds


class OFULMLogB(Policy):
    """Optimism on arms with several outcomes, around online mirror descent (Zhang and Sugiyama 2023).

    An arm's index is its mean revenue plus two bonuses, of the first and the second order in the radius. It keeps no
    history. The index and the step agree with another group's port, tanmaygoyal258/MNL_Limited_Adaptivity.

    The step size is unconfirmed. The paper's lambda and radius were not recovered, so they are those of `OFUMNLPlus`,
    of whose model this is a case. That is this project's choice.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius of the confidence set. Less explores less.
        ridge: lambda, on your own features. For arms of norm at most 1, the default is that of `OFUMNLPlus`.
        radius: A constant to take the place of the radius. With `ridge=1, radius=1` it learns far sooner, with no
            guarantee.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    radius: float | None = fields.nonnegative("radius", None)

    plays = ("outcomes",)
    proven_settings = {"scale": 1, "ridge": None, "radius": None}
    paper_scope = scope.Scope("Zhang and Sugiyama (2023)", "K·d² + d³", scope.BERNOULLI)

    check = check_bounds

    def init(self, problem: Problem, key: PRNGKeyArray) -> OnlineNewton:
        return OnlineNewton.start(problem.dim)

    def select(
        self, problem: Problem, state: OnlineNewton, observation: Observation, key: PRNGKeyArray
    ) -> tuple[OnlineNewton, Decision]:
        return state, Decision(arm=most_promising(self.confidence_set(problem, state), observation.arms, key))

    def update(self, problem: Problem, state: OnlineNewton, feedback: Feedback, key: PRNGKeyArray) -> OnlineNewton:
        return Descent.of(problem, self.ridge).step(state, feedback)

    def confidence_set(self, problem: Problem, state: OnlineNewton) -> Ellipsoid:
        descent = Descent.of(problem, self.ridge)
        beta = descent.beta(state.gram.t, self.delta) if self.radius is None else self.radius
        return descent.ellipsoid(state, self.scale * beta)
