"""Emmenegger, Mutný and Krause (2023)."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from glbjax._backend.summation import RunningSum
from glbjax.core import scope
from glbjax.core.history import History
from glbjax.core.records import Decision, Feedback, Observation, Problem
from glbjax.core.sets import SublevelSet, excess
from glbjax.policies.parts.constants import Constants
from glbjax.policies.parts.optimism import plan, valid_model
from glbjax.policies.widths import Gram, WidthPolicy
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.kernels.linalg import squared_widths
from glbjax.solvers.optimistic import Region


class State(NamedTuple):
    center: Estimate
    """The weighted fit over the ball."""
    predictor: Estimate
    optimist: Estimate
    weighted: History
    history: History
    gram: Gram
    lag: RunningSum
    """The predictions' weighted loss less the centre's. Summed apart, the two would cancel."""


class EMK(WidthPolicy):
    """Optimism over a weighted sequential likelihood ratio (Emmenegger, Mutný and Krause 2023).

    The set is the part of the ball whose weighted loss is at most ln(1/delta) above that of the running predictions.
    Each prediction and weight is fixed before its reward is seen, which is what the guarantee rests on. If the set is
    empty, the policy plays by the weighted fit.

    The default lambda of 1 and the place of g in the weights are unconfirmed: they could not be checked against the
    paper's text. Neither affects coverage.
    """

    __init__ = WidthPolicy.__init__
    _costly: ClassVar[bool] = True
    _uses_kappa: ClassVar[bool] = True
    _scope: ClassVar = scope.Scope(
        "Emmenegger, Mutný and Krause (2023)", "2 fits + plan", scope.WHOLE_LINE, scope.FINITE
    )

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        blank, history = Estimate.zeros(problem.dim), problem.history()
        return State(blank, blank, blank, history, history, Gram.empty(problem.dim), RunningSum.zeros())

    def confidence_set(self, problem: Problem, state: State) -> SublevelSet:
        threshold = self.scale**2 * (state.lag.value - jnp.log(self.delta))
        rows, bound = state.weighted._rows(problem), jnp.asarray(problem.norm_bound, float)
        return SublevelSet(Region(problem.family.dominating_family, rows, state.center.theta, threshold, bound))

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        problem, earlier = valid_model(problem), state.center.theta
        state = state._replace(center=state.weighted.fit(problem, state.center, norm_bound=problem.norm_bound))
        state = state._replace(lag=state.lag.add(excess(self.confidence_set(problem, state).region, earlier)))
        optimist, scores = plan(self.confidence_set(problem, state).region, observation.arms.rows)
        arm = observation.arms.argmax(scores, key)

        c, g = Constants.of(problem), problem.family.dispersion
        ridge = c.paper_ridge(self.ridge, 1.0) * c.unit
        predictor = state.history.fit(problem, state.predictor, ridge=2 * ridge, norm_bound=problem.norm_bound)
        gram = state.gram.add(arm.features, 1 / (c.kappa * g))
        bias = 2 * ridge * problem.norm_bound**2 * squared_widths(gram.matrix(ridge), arm.features[None])[0]
        memo = (1 / (1 + c.curvature / g * bias), arm.features @ predictor.theta)
        return state._replace(predictor=predictor, optimist=optimist, gram=gram), Decision(arm=arm, memo=memo)

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        (weight, predicted), family = feedback.memo, problem.family.dominating_family
        z = feedback.arm.features @ state.center.theta
        lag = weight * family.loss_change(z, predicted - z, feedback.count, feedback.reward) / family.dispersion
        weighted, history = state.weighted.add(feedback, weight), state.history.add(feedback)
        return state._replace(weighted=weighted, history=history, lag=state.lag.add(lag))
