"""Lu and Van Roy (2017)."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from glbjax.families import Gaussian
from glbjax.policies.parts.regression import Regression
from glbjax.protocol import Decision, Estimate, Feedback, History, Observation, Policy, Problem, fields, keys, scope
from glbjax.protocol.constants import Constants


class State(NamedTuple):
    data: History | Regression
    """A regression is enough for Gaussian rewards."""
    shifts: Float[Array, "dim members"]
    fit: Estimate


def _curvature(problem: Problem, reward: Array) -> Array:
    """The variance of the noise on one reward, over the dispersion."""
    family = problem.family
    greatest = Constants.of(problem).curvature
    if family.subgaussian_scale is not None:
        return greatest
    seen = jnp.fmax(family.curvature(family.inverse_mean(reward)), family.curvature(jnp.zeros(())))
    return jnp.fmin(seen, greatest)


class EnsembleSampling(Policy):
    """Plays by one of several fits, each to rewards with noise that is drawn once and kept (Lu and Van Roy 2017).

    The paper has Gaussian rewards. For another family only the drawn member is fitted, and the noise has that family's
    greatest variance. Where that has no bound, as for counts, it has the variance of a reward whose mean is the one
    that was seen, or that at x·theta = 0 if this is more. The rule is unconfirmed: it could not be checked against the
    paper's text.

    Args:
        scale: Multiplies the noise.
        ridge: The precision of the prior.
        members: The size of the ensemble; by default ⌈d·ln T⌉.
    """

    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float = fields.positive("ridge", 1.0)
    members: int | None = fields.whole("members", None, minimum=1)
    paper_scope = scope.Scope(
        "Lu and Van Roy (2017)", "members·d + fit; no fit if Gaussian", scope.WHOLE_LINE, proven_families=scope.GAUSSIAN
    )

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        members = self.members or max(1, math.ceil(problem.dim * math.log(problem.horizon)))
        shifts = self.scale * jnp.sqrt(self.ridge) * keys.normal(key, (problem.dim, members))
        data = Regression.empty(problem.dim) if isinstance(problem.family, Gaussian) else problem.history()
        return State(data, shifts, Estimate.zeros(problem.dim))

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        member_key, tie_key = jax.random.split(key)
        shift = state.shifts[:, keys.below(member_key, state.shifts.shape[1])]
        if isinstance(state.data, Regression):
            fit = Estimate(theta=state.data.theta(self.ridge, shift))
        else:
            fit = state.data.fit(problem, state.fit, ridge=self.ridge, shift=shift)
        return state._replace(fit=fit), Decision(arm=observation.arms.best(fit.theta, tie_key))

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        x = feedback.arm.features
        dispersion = problem.family.dispersion
        size = self.scale * jnp.sqrt(_curvature(problem, feedback.reward) / dispersion)
        shifts = state.shifts + size * x[:, None] * keys.normal(key, state.shifts.shape[1:])
        if isinstance(state.data, Regression):
            return State(state.data.add(x, feedback.reward, 1 / dispersion), shifts, state.fit)
        return State(state.data.add(feedback), shifts, state.fit)
