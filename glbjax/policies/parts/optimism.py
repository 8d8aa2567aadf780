"""The state of a policy that centres a likelihood-ratio set on the fit within the norm bound."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from glbjax.confidence import radii
from glbjax.families import Poisson
from glbjax.policies.parts.fitted import first_mark
from glbjax.protocol import Estimate, Feedback, History, InputError, Problem, RunningSum, when
from glbjax.protocol.choices import Choice

# The radii multiply exp(S·X) by the number of rounds, and float32 ends at exp(88).
_POISSON_LIMIT = 50.0


class Centered(NamedTuple):
    center: Estimate
    history: History
    threshold: Array
    """beta² at the last choice, before `scale`."""
    pulls: RunningSum
    lipschitz: RunningSum
    """L_t of Lee, Yun and Jun (2024). It depends on each reward, so it cannot be rebuilt from the history's sums."""
    forecaster: radii.Forecaster | None
    """Only the radius "mixing" has one."""
    mark: Array | None = None
    """In batches, that of the history when the centre was fitted."""

    @staticmethod
    def start(problem: Problem, radius: str | None = None) -> "Centered":
        nothing = RunningSum.zeros()
        forecaster = radii.Forecaster.start(problem.dim) if radius == "mixing" else None
        history = problem.history()
        mark = first_mark(problem, history)
        return Centered(Estimate.zeros(problem.dim), history, jnp.ones(()), nothing, nothing, forecaster, mark)

    def refitted(self, problem: Problem) -> "Centered":
        """The state with its centre brought up to date."""
        if self.mark is None:
            center, forecaster = self._recentred(problem)
            return self._replace(center=center, forecaster=forecaster)
        has_news = (self.history.mark != self.mark).any()
        center, forecaster = when(has_news, lambda: self._recentred(problem), (self.center, self.forecaster))
        return self._replace(center=center, forecaster=forecaster, mark=self.history.mark)

    def _recentred(self, problem: Problem) -> tuple[Estimate, radii.Forecaster | None]:
        center = self.history.fit(problem.for_sets(), self.center, norm_bound=problem.norm_bound)
        if self.forecaster is None:
            return center, None
        term = functools.partial(radii.saving_term, problem.family.dominating_family, self.center.theta, center.theta)
        return center, self.forecaster.recentred(self.history.sum(problem, term))

    def valid_threshold(self, problem: Problem, radius: str, delta: float) -> Array:
        """beta², for any radius of `gb.confidence.likelihood_ratio`. The centre must be up to date."""
        if self.forecaster is not None:
            return self.forecaster.threshold(delta)
        if radius == "lipschitz":
            return radii.lipschitz_threshold(self.lipschitz.value, problem.dim, problem.norm_bound, delta)
        family = problem.family.dominating_family
        sums = self.history.sum(problem, functools.partial(radii.curvature_terms, family, self.center.theta))
        return radii.curvature_threshold(family, sums, problem.dim, problem.norm_bound, problem.arm_bound, delta)

    def add(self, problem: Problem, feedback: Feedback) -> "Centered":
        state = self._replace(history=self.history.add(feedback), pulls=self.pulls.add(feedback.count))
        if isinstance(problem.action, Choice):
            # The gradient of a choice's loss is a mean of differences between its alternatives.
            return state._replace(lipschitz=self.lipschitz.add(feedback.count * diameter(problem)))
        family = problem.family.dominating_family

        def count(sums: tuple[RunningSum, Any], one: Feedback) -> tuple[RunningSum, Any]:
            lipschitz, forecaster = sums
            row = (one.arm.features, one.count, one.reward)
            if forecaster is not None:
                forecaster = forecaster.add(family, problem.norm_bound, self.center.theta, *row)
            return lipschitz.add(radii.lipschitz_term(family, problem.norm_bound, problem.arm_bound, *row)), forecaster

        lipschitz, forecaster = problem.action.each_row(feedback, count, (self.lipschitz, self.forecaster))
        return state._replace(lipschitz=lipschitz, forecaster=forecaster)

    def faded(self, share: Array) -> "Centered":
        """The state whose radius counts only this share of the pulls."""
        return self._replace(pulls=self.pulls.scaled(share), lipschitz=self.lipschitz.scaled(share))


def diameter(problem: Problem) -> Array:
    """A bound on an arm's norm, or on how far apart the alternatives of a choice are."""
    return jnp.asarray(problem.arm_bound) * problem.action.spread


def check_centered(name: str, problem: Problem, radius: str | None = None) -> None:
    """Refuses a problem on which the radius cannot be computed."""
    if isinstance(problem.action, Choice) and radius != "lipschitz":
        raise InputError(f'on {problem.action.name}, {name} has only radius="lipschitz"')
    if radius == "mixing" and problem.forgetting is not None:
        raise InputError(f'{name} with radius="mixing" scores forecasts of every past reward, so it can only restart')
    bound = float(jnp.asarray(problem.norm_bound))
    if not bound > 0:
        raise InputError(f"{name} needs a positive norm_bound, and the environment's is {bound:g}")
    reach = bound * float(jnp.asarray(problem.arm_bound))
    if isinstance(problem.family, Poisson) and reach > _POISSON_LIMIT:
        raise InputError(
            f"with Poisson rewards, {name} needs norm_bound times the longest arm's norm to be at most "
            f"{_POISSON_LIMIT:g}, and it is {reach:g}"
        )
