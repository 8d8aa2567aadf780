"""The frame of the policies that centre a confidence set on the fit over the ball."""

import abc
import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax._backend.summation import RunningSum
from glbjax.confidence import radii
from glbjax.core.history import History
from glbjax.core.policy import Policy
from glbjax.core.records import Decision, Feedback, Observation, Problem
from glbjax.core.sets import SublevelSet
from glbjax.errors import InputError
from glbjax.families.poisson import Poisson
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.objective import tolerance
from glbjax.solvers.optimistic import Region, best_indices

# The radii multiply exp(S·X) by the number of rounds, and float32 ends at exp(88).
_POISSON_LIMIT = 50.0


class State(NamedTuple):
    center: Estimate
    optimist: Estimate
    history: History
    threshold: Array
    """beta² at the last choice, before `scale`."""
    pulls: RunningSum
    lipschitz: RunningSum
    """The paper's L_t. It depends on each reward, so it cannot be rebuilt from the history's sums."""


def valid_model(problem: Problem) -> Problem:
    """The problem with the family whose likelihood gives valid sets."""
    return dataclasses.replace(problem, family=problem.family.dominating_family)


def plan(region: Region, rows: Array) -> tuple[Estimate, Array]:
    """The solve, and scores that are greatest, and equal, for the arms whose index is the best up to its tolerance.

    An empty set, or one that is narrower than the fit can place its centre, gives the centre's scores.
    """
    empty = region.threshold <= max(tolerance(rows.dtype) / 10, 1e-6)
    found = best_indices(region._replace(threshold=jnp.where(empty, 1, region.threshold)), rows)
    scores = jnp.where(found.estimate.converged, found.contenders, found.lower)
    return found.estimate, jnp.where(empty, rows @ region.center, scores)


class OptimisticPolicy(Policy):
    """A subclass supplies `threshold`. The set is the loss's sublevel set, unless it overrides that too."""

    delta: float
    scale: float
    _costly: ClassVar[bool] = True

    def __init__(self, *, delta: float = 0.05, scale: float = 1.0) -> None:
        self.delta = validation.probability("delta", delta)
        self.scale = validation.real("scale", scale, minimum=0, strict=True)

    @abc.abstractmethod
    def threshold(self, problem: Problem, state: State) -> Array:
        """beta², given a state whose centre is up to date."""

    def check(self, problem: Problem) -> None:
        name = type(self).__name__
        bound, longest = float(jnp.asarray(problem.norm_bound)), float(jnp.asarray(problem.arm_bound))
        if not bound > 0:
            raise InputError(f"{name} needs a positive norm_bound, and the environment's is {bound:g}")
        if isinstance(problem.family, Poisson) and bound * longest > _POISSON_LIMIT:
            raise InputError(
                f"with Poisson rewards, {name} needs norm_bound times the longest arm's norm to be at most "
                f"{_POISSON_LIMIT:g}, and it is {bound * longest:g}"
            )

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        blank = Estimate.zeros(problem.dim)
        return State(blank, blank, problem.history(), jnp.ones(()), RunningSum.zeros(), RunningSum.zeros())

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        problem = valid_model(problem)
        state = state._replace(center=state.history.fit(problem, state.center, norm_bound=problem.norm_bound))
        state, scores = self.scores(problem, state._replace(threshold=self.threshold(problem, state)), observation)
        return state, Decision(arm=observation.arms.argmax(scores, key))

    def scores(self, problem: Problem, state: State, observation: Observation) -> tuple[State, Array]:
        optimist, scores = plan(self.confidence_set(problem, state).region, observation.arms.rows)
        return state._replace(optimist=optimist), scores

    def confidence_set(self, problem: Problem, state: State) -> Any:
        problem = valid_model(problem)
        rows, bound = state.history._rows(problem), jnp.asarray(problem.norm_bound, float)
        return SublevelSet(Region(problem.family, rows, state.center.theta, self.scale**2 * state.threshold, bound))

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        row = (feedback.arm.features, feedback.count, feedback.reward)
        term = radii.lipschitz_term(problem.family.dominating_family, problem.norm_bound, problem.arm_bound, *row)
        return state._replace(
            history=state.history.add(feedback),
            pulls=state.pulls.add(feedback.count),
            lipschitz=state.lipschitz.add(term),
        )


class LikelihoodRatioPolicy(OptimisticPolicy):
    """An optimistic policy with either radius of `gb.confidence.likelihood_ratio`."""

    radius: str = eqx.field(static=True)

    def __init__(self, *, delta: float = 0.05, radius: str = "lipschitz", scale: float = 1.0) -> None:
        super().__init__(delta=delta, scale=scale)
        self.radius = validation.choice("radius", radius, radii.RADII)

    def threshold(self, problem: Problem, state: State) -> Array:
        family, dim, bound = problem.family, problem.dim, problem.norm_bound
        if self.radius == "lipschitz":
            return radii.lipschitz_threshold(state.lipschitz.value, dim, bound, self.delta)
        sums = state.history.sum(problem, functools.partial(radii.curvature_terms, family, state.center.theta))
        return radii.curvature_threshold(family, sums, dim, bound, problem.arm_bound, self.delta)
