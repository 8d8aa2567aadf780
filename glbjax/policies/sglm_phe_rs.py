"""Liu (2023), Algorithm 8."""

import math
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax._backend.batching import when
from glbjax._backend.summation import RunningSum
from glbjax.core import scope
from glbjax.core.arms import Arm
from glbjax.core.history import History
from glbjax.core.records import Decision, Feedback, Observation, Problem
from glbjax.policies.fitted import Fits
from glbjax.policies.parts.randomized import RandomizedPolicy
from glbjax.policies.parts.warmup import Warmup
from glbjax.policies.sglm_phe import perturbed_fits
from glbjax.solvers.estimate import Status
from glbjax.solvers.kernels.linalg import log_determinant, whitened


class Epoch(NamedTuple):
    """The rounds since the last switch. With H = L Lᵀ at the switch, det H_t / det H is det(I + gain)."""

    start: Array
    """The round of the switch; 0 before the first."""
    fits: Fits
    arm: Arm
    whitener: Array
    """L⁻ᵀ."""
    gain: RunningSum


class State(NamedTuple):
    history: History
    epoch: Epoch
    warmup: Warmup


class SGLMPHERS(RandomizedPolicy):
    """sGLM-PHE that fits again only when its information has grown (Liu 2023, Algorithm 8).

    A switch is one round of `SGLMPHE`. Its arm is kept, or its perturbed fit if the arms change, until the
    determinant of the Hessian at that round's plain fit has grown by more than a factor 1 + growth. The first round
    after the warm-up is a switch; the thesis leaves its arm undefined. The noise of row s follows x_s, where line 10
    prints x_t.

    Args:
        scale: The thesis's a. It draws seldom, so it needs a larger one than `SGLMPHE`.
        ridge: The thesis's lambda.
        warmup: Rounds of exploration before the first fit; by default 3 for each feature.
        warmup_design: "g-optimal" or "uniform".
        growth: The thesis's C.
    """

    growth: float
    _n_fits: ClassVar[int] = 2
    _warmup_per_feature: ClassVar[int] = 3
    _scope: ClassVar = scope.Scope(
        "Liu (2023), Algorithm 8", "d²; rarely 2 fits", proven_families=scope.SUBGAUSSIAN, proven_arms=scope.CONSTANT
    )

    def __init__(
        self,
        *,
        scale: float = 5.0,
        ridge: float = 1.0,
        warmup: int | None = None,
        warmup_design: str = "g-optimal",
        growth: float = 0.5,
    ) -> None:
        super().__init__(scale=scale, ridge=ridge, warmup=warmup, warmup_design=warmup_design)
        self.growth = validation.real("growth", growth, minimum=0, strict=True)

    def parameter(self, problem: Problem, history: History, fits: Fits, key: PRNGKeyArray) -> tuple[Fits, Array]:
        fits = perturbed_fits(problem, history, fits[0], self.scale, self.ridge, key)
        return fits, fits[1].theta

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:  # type: ignore[override]
        history, fits, warmup = super().init(problem, key)
        arm = Arm(features=jnp.zeros(problem.dim), index=jnp.zeros((), jnp.int32), valid=jnp.ones((), bool))
        square = (problem.dim, problem.dim)
        return State(history, Epoch(jnp.zeros(()), fits, arm, jnp.zeros(square), RunningSum.zeros(square)), warmup)

    def _grown(self, gain: Array) -> Array:
        """Whether det(I + gain) > 1 + growth. It lies between 1 + trace and exp(trace), which mostly decides."""
        trace, limit = jnp.trace(gain), jnp.log1p(self.growth)
        surely = ~(trace <= self.growth)
        return when(~surely & (trace > limit), lambda: log_determinant(jnp.eye(len(gain)) + gain) > limit, surely)

    def select(  # type: ignore[override]
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        arms, (noise_key, tie_key) = observation.arms, jax.random.split(key)

        def switch() -> Epoch:
            (plain, perturbed), theta = self.parameter(problem, state.history, state.epoch.fits, noise_key)
            whitener = whitened(state.history.hessian(problem, plain.theta, ridge=self.ridge), jnp.eye(problem.dim))
            status = jnp.where(jnp.isfinite(whitener).all(), plain.status, int(Status.SINGULAR))
            fits = (eqx.tree_at(lambda fit: fit.status, plain, status), perturbed)
            arm = state.epoch.arm if problem.arms is None else arms.best(theta, tie_key)
            return Epoch(observation.t * jnp.ones(()), fits, arm, whitener, RunningSum.zeros(whitener.shape))

        warming = observation.t <= self._warmup_rounds(problem)
        epoch = when(~warming & ((state.epoch.start == 0) | self._grown(state.epoch.gain.value)), switch, state.epoch)
        warmup, arm = state.warmup, arms.best(epoch.fits[1].theta, tie_key) if problem.arms is None else epoch.arm
        if self._warmup_rounds(problem):
            warmup, arm = when(warming, lambda: state.warmup.select(arms, key), (warmup, arm))
        return State(state.history, epoch, warmup), Decision(arm=arm)

    def _information(self, problem: Problem, epoch: Epoch, x: Array) -> Array:
        """The vector whose outer product one pull of x adds to the gain."""
        weight = problem.family.curvature(x @ epoch.fits[0].theta) / problem.family.dispersion
        # After a singular Hessian, which counts as a failure, try again once the rounds have grown by the same share.
        blind = jnp.eye(problem.dim)[0] / jnp.sqrt(epoch.start)
        return jnp.where(jnp.isfinite(epoch.whitener).all(), jnp.sqrt(weight) * (x @ epoch.whitener), blind)

    def update(  # type: ignore[override]
        self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray
    ) -> State:
        vector = self._information(problem, state.epoch, feedback.arm.features)
        gain = state.epoch.gain.add(feedback.count * jnp.outer(vector, vector))
        return State(state.history.add(feedback), state.epoch._replace(gain=gain), state.warmup)

    def repeats(self, problem: Problem, state: State, decision: Decision) -> Array:
        # With one arm the gain has rank one, so the determinant is 1 + its trace. A NaN or an overflow gives 1.
        vector = self._information(problem, state.epoch, decision.arm.features)
        pulls = jnp.floor((self.growth - jnp.trace(state.epoch.gain.value)) / (vector @ vector)) + 1
        return jnp.where((state.epoch.start > 0) & (pulls >= 1), pulls, 1)

    def _decisions(self, problem: Problem) -> float:
        switches = problem.dim * (10 + math.log(problem.horizon)) / math.log1p(self.growth)
        return self._warmup_rounds(problem) + switches
