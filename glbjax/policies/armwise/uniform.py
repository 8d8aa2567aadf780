"""No learning."""

from jaxtyping import PRNGKeyArray

from glbjax.protocol import Decision, Feedback, Observation, Policy, Problem, scope


class Uniform(Policy):
    """Plays a uniformly random action of any kind. On the unit ball, that is a uniformly random unit vector."""

    plays = ("arms", "any")
    reads_features = False
    paper_scope = scope.Scope(cost="1")

    def init(self, problem: Problem, key: PRNGKeyArray) -> None:
        return None

    def select(
        self, problem: Problem, state: None, observation: Observation, key: PRNGKeyArray
    ) -> tuple[None, Decision]:
        return None, Decision(arm=observation.arms.random(key))

    def update(self, problem: Problem, state: None, feedback: Feedback, key: PRNGKeyArray) -> None:
        return None
