"""Double Thompson sampling with features."""

from jaxtyping import PRNGKeyArray

from glbjax.policies.duels import duels
from glbjax.policies.parts.fitted import Fitted, laplace_noise
from glbjax.protocol import Arm, Decision, Feedback, Observation, Policy, Problem, Warmup, fields, keys, scope


class DoubleTS(Policy):
    """Plays the best items of two independent draws (Wu and Liu 2016; with features, Dwaracherla et al. 2024).

    Each draw is one of `GLMTSL`. The two items may be the same. Dwaracherla et al. draw again until they differ, which
    makes the average regret grow linearly on fixed arms. The rule is unconfirmed: it was not checked against the
    papers.

    Args:
        scale: Multiplies the standard deviation of each draw.
        ridge: The weight of the fit's penalty, ridge·‖theta‖²/2.
    """

    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float = fields.positive("ridge", 1.0)
    plays = ("pairs",)
    paper_scope = scope.Scope("Wu and Liu (2016); Dwaracherla et al. (2024)", "fit", scope.BERNOULLI)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Fitted:
        return Fitted.start(problem, Warmup.start(problem, 0, key))

    def select(
        self, problem: Problem, state: Fitted, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Fitted, Decision]:
        pairs = duels.pairs_of(observation)
        plain = state.history.fit(problem, state.fits[0], ridge=self.ridge)
        hessian = state.history.hessian(problem, plain.theta, ridge=self.ridge)

        def draw(own_key: PRNGKeyArray) -> Arm:
            noise_key, tie_key = keys.pair(own_key)
            return pairs.items.best(plain.theta + self.scale * laplace_noise(noise_key, plain, hessian), tie_key)

        return state._replace(fits=(plain,)), Decision(arm=pairs.of(*map(draw, keys.pair(key))))

    def update(self, problem: Problem, state: Fitted, feedback: Feedback, key: PRNGKeyArray) -> Fitted:
        return state.add(feedback)
