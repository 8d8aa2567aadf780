"""Di et al. (2024)."""

from jaxtyping import PRNGKeyArray

from glbjax.policies.duels import duels
from glbjax.policies.parts.widened import Widened
from glbjax.protocol import Decision, Ellipsoid, Feedback, Observation, Policy, Problem, fields, scope


class MaxPairUCB(Policy):
    """Plays the pair with the greatest sum of its two fitted scores and beta·‖x_i - x_j‖ (Di et al. 2024).

    The fit, the norm and beta are those of `MaxInP`.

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
    paper_scope = scope.Scope("Di et al. (2024)", "fit + K²·d", scope.BERNOULLI)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Widened:
        return Widened.start(problem)

    def select(
        self, problem: Problem, state: Widened, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Widened, Decision]:
        pairs = duels.pairs_of(observation)
        state = duels.refitted(problem, state, self.ridge, self.variant)
        ellipsoid = self.confidence_set(problem, state)
        return state, Decision(arm=duels.most_optimistic_pair(pairs, ellipsoid, key))

    def update(self, problem: Problem, state: Widened, feedback: Feedback, key: PRNGKeyArray) -> Widened:
        return state.add(feedback)

    def confidence_set(self, problem: Problem, state: Widened) -> Ellipsoid:
        return duels.usual_ellipsoid(problem, state, self.ridge, self.scale)
