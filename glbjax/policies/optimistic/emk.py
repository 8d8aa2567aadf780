"""Emmenegger, Mutný and Krause (2023)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax.protocol import Decision, Estimate, Feedback, Observation, Policy, Problem, RunningSum, fields, scope
from glbjax.protocol.constants import Constants, check_kappa
from glbjax.protocol.history import History
from glbjax.protocol.matrices import Gram, squared_widths
from glbjax.protocol.sets import SublevelSet


class State(NamedTuple):
    center: Estimate
    """The weighted fit within the norm bound."""
    predictor: Estimate
    weighted: History
    history: History
    gram: Gram
    lag: RunningSum
    """The predictions' weighted loss less the centre's. Summed apart, the two would cancel."""


class EMK(Policy):
    """Optimism over a weighted sequential likelihood ratio (Emmenegger, Mutný and Krause 2023).

    The set is the part of the ball whose weighted loss is at most ln(1/delta) above that of the running predictions.
    Each prediction and weight is fixed before its reward is seen, which is what the guarantee rests on. If the set is
    empty, the policy plays by the weighted fit.

    The default lambda of 1 and the place of g in the weights are unconfirmed: they could not be checked against the
    paper's text. Neither affects coverage.

    The port behind the curves of Lee, Yun and Jun makes each prediction after the reward, so those curves differ.

    Args:
        delta: The probability that the confidence set may miss theta*.
        scale: Multiplies the radius of the confidence set. 1 is the paper's value, and less explores less.
        ridge: The paper's lambda, on your own features. For arms of norm at most 1, the default is 1.
    """

    delta: float = fields.probability("delta", 0.05)
    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float | None = fields.positive("ridge", None)
    proven_settings = {"scale": 1}
    paper_scope = scope.Scope("Emmenegger, Mutný and Krause (2023)", "2 fits + search", scope.WHOLE_LINE, scope.FINITE)
    uneven_work = True
    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        blank = Estimate.zeros(problem.dim)
        return State(blank, blank, problem.history(), problem.history(), Gram.empty(problem.dim), RunningSum.zeros())

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        problem = problem.for_sets()
        earlier = state.center.theta
        state = state._replace(center=state.weighted.fit(problem, state.center, norm_bound=problem.norm_bound))
        state = state._replace(lag=state.lag.add(self.confidence_set(problem, state).excess(earlier)))
        arm = self.confidence_set(problem, state).best(observation.arms, key)

        # This arm's prediction and weight are fixed now, before its reward is seen.
        constants = Constants.of(problem)
        dispersion = problem.family.dispersion
        ridge = constants.paper_ridge(self.ridge, 1.0) * constants.unit
        predictor = state.history.fit(problem, state.predictor, ridge=2 * ridge, norm_bound=problem.norm_bound)
        gram = state.gram.add(arm.features, 1 / (constants.kappa * dispersion))
        bias = 2 * ridge * problem.norm_bound**2 * squared_widths(gram.matrix(ridge), arm.features[None])[0]
        weight = 1 / (1 + constants.curvature / dispersion * bias)
        decision = Decision(arm=arm, memo=(weight, arm.features @ predictor.theta))
        return state._replace(predictor=predictor, gram=gram), decision

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        weight, predicted = feedback.memo
        family = problem.family.dominating_family
        z = feedback.arm.features @ state.center.theta
        lag = weight * family.loss_change(z, predicted - z, feedback.count, feedback.reward) / family.dispersion
        return state._replace(
            weighted=state.weighted.add(feedback, weight),
            history=state.history.add(feedback),
            lag=state.lag.add(lag),
        )

    def confidence_set(self, problem: Problem, state: State) -> SublevelSet:
        threshold = self.scale**2 * (state.lag.value - jnp.log(self.delta))
        return state.weighted.sublevel_set(problem, state.center, threshold)
