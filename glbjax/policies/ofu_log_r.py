"""The convex relaxation of Abeille, Faury and Calauzènes (2021)."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax.scipy.special import gammainc
from jaxtyping import Array, PRNGKeyArray

from glbjax.core import scope
from glbjax.core.history import History
from glbjax.core.records import Decision, Feedback, Observation, Problem
from glbjax.core.sets import SublevelSet, excess
from glbjax.policies.ofu_log import ridge_and_radius
from glbjax.policies.parts.constants import Constants
from glbjax.policies.parts.optimism import plan
from glbjax.policies.widths import VariedPolicy
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.kernels.linalg import log_determinant, raised
from glbjax.solvers.optimistic import Region


class State(NamedTuple):
    fit: Estimate
    center: Estimate
    """The fit over the ball."""
    optimist: Estimate
    history: History
    pulls: Array
    ridge: Array
    threshold: Array
    """Above the centre's penalised loss."""


class OFULogR(VariedPolicy):
    """Optimism over a sublevel set of the penalised loss (Abeille, Faury and Calauzènes 2021).

    The set is the part of the ball where that loss is at most c above its minimum. With `OFULog`'s lambda and gamma,
    c = (gamma + gamma²/√lambda)².

    `variant="code"` has the authors' smaller, data-dependent gamma, and c = (gamma + gamma²/lambda)², which voids the
    guarantee. Their code's norm bound S², its few solver steps and its skipped refits are not copied.
    """

    __init__ = VariedPolicy.__init__
    _costly: ClassVar[bool] = True
    _scope: ClassVar = scope.Scope(
        "Abeille, Faury and Calauzènes (2021)", "2 fits + plan", scope.BERNOULLI, scope.FINITE
    )

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        blank, one = Estimate.zeros(problem.dim), jnp.ones(())
        return State(blank, blank, blank, problem.history(), jnp.zeros((), jnp.int32), one, one)

    def _level(self, problem: Problem, state: State, ridge: Array, gamma: Array) -> Array:
        """c."""
        if self.variant == "paper":
            return (gamma + gamma**2 / jnp.sqrt(ridge)) ** 2
        hessian = state.history.hessian(problem, state.fit.theta, ridge=state.ridge)
        truncation = gammainc(problem.dim / 2, ridge) / gammainc(problem.dim / 2, ridge / 2)
        q = log_determinant(raised(hessian / state.ridge)) / 2 + jnp.log(truncation / self.delta)
        root, bound = jnp.sqrt(ridge), Constants.of(problem).bound
        gamma = jnp.minimum(root * (bound + 0.5) + 2 * q / root, root * bound + q)
        return (gamma + gamma**2 / ridge) ** 2

    def confidence_set(self, problem: Problem, state: State) -> SublevelSet:
        rows, bound = state.history._rows(problem), jnp.asarray(problem.norm_bound, float)
        return SublevelSet(Region(problem.family, rows, state.center.theta, state.threshold, bound, state.ridge))

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        ridge, gamma = ridge_and_radius(problem, self.ridge, self.delta, state.pulls + 1.0)
        own = ridge * Constants.of(problem).unit
        fit = state.history.fit(problem, state.fit, ridge=own)
        center = state.history.fit(problem, fit, ridge=own, norm_bound=problem.norm_bound)
        state = state._replace(fit=fit, center=center, ridge=own)
        below = excess(self.confidence_set(problem, state).region, fit.theta)
        state = state._replace(threshold=self.scale**2 * self._level(problem, state, ridge, gamma) + below)
        optimist, scores = plan(self.confidence_set(problem, state).region, observation.arms.rows)
        return state._replace(optimist=optimist), Decision(arm=observation.arms.argmax(scores, key))

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        return state._replace(history=state.history.add(feedback), pulls=state.pulls + 1)
