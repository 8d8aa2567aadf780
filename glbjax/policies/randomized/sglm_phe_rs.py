"""Liu (2023), Algorithm 8."""

import dataclasses
import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts.fitted import Fits, check_first_fit, fit_and_perturb, usual_warmup
from glbjax.policies.parts.regression import by_the_clock, has_grown, kept_arm, most_switches, pulls_until_grown
from glbjax.protocol import (
    Decision,
    Estimate,
    Feedback,
    Observation,
    Policy,
    Problem,
    RunningSum,
    Status,
    fields,
    scope,
    when,
)
from glbjax.protocol.arms import Arm
from glbjax.protocol.history import History
from glbjax.protocol.matrices import whitened
from glbjax.protocol.warmup import DESIGNS, Warmup
from glbjax.validation import is_traced

DEFAULT_SCALE = 5.0
_SHORT_RUN = 10**6
"""Up to this horizon, the default scale is known to explore more than it should."""


class Epoch(NamedTuple):
    """The rounds since the last switch. With H = L Lᵀ at the switch, det H_t / det H is det(I + gain)."""

    start: Array
    """The round of the switch; 0 before the first."""
    fits: Fits
    """The plain fit and the perturbed one."""
    arm: Arm
    whitener: Array
    """L⁻ᵀ."""
    gain: RunningSum

    def information(self, problem: Problem, x: Array) -> Array:
        """The vector whose outer product one pull of x adds to the gain."""
        weight = problem.family.curvature(x @ self.fits[0].theta) / problem.family.dispersion
        # A singular Hessian counts as a failure, and says nothing of when to try again.
        is_informative = jnp.isfinite(self.whitener).all() & x.any()
        return jnp.where(is_informative, jnp.sqrt(weight) * (x @ self.whitener), by_the_clock(problem.dim, self.start))


class State(NamedTuple):
    history: History
    epoch: Epoch
    warmup: Warmup


class SGLMPHERS(Policy):
    """sGLM-PHE that fits again only when its information has grown (Liu 2023, Algorithm 8).

    A switch is one round of `SGLMPHE`. Its arm is kept, or its perturbed fit if the arms change, until the determinant
    of the Hessian at that round's plain fit has grown by more than a factor 1 + growth. The first round after the
    warm-up is a switch; the thesis leaves its arm undefined. The noise of row s follows x_s, where line 10 prints x_t.
    An arm whose features are all 0 is kept only until the rounds have grown by that factor.

    A round in which no seed of the block switches runs no fit. On fixed arms, a run jumps from one switch to the next.
    At the default `scale`, a run of up to 10⁶ rounds gives a `gb.GuaranteeWarning`.

    Args:
        scale: Multiplies the standard deviation of the noise. The policy draws seldom, so a long run needs a larger
            value than `SGLMPHE` does. The default suits 10⁹ rounds; up to about 10⁶, 1 or 2 is better.
        ridge: The weight of the fit's penalty, ridge·‖theta‖²/2.
        warmup: Rounds of exploration before the first fit; by default 3 for each feature.
        warmup_design: How the warm-up chooses its arms: "g-optimal" or "uniform".
        growth: The policy switches once the determinant of its matrix has grown by a factor 1 + growth. It is the
            thesis's C.
    """

    scale: float = fields.nonnegative("scale", DEFAULT_SCALE)
    ridge: float = fields.nonnegative("ridge", 1.0)
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    warmup_design: str = fields.choice("warmup_design", DESIGNS)
    growth: float = fields.positive("growth", 0.5)
    paper_scope = scope.Scope(
        "Liu (2023), Algorithm 8", "d²; rarely 2 fits", proven_families=scope.SUBGAUSSIAN, proven_arms=scope.CONSTANT
    )

    def check(self, problem: Problem) -> None:
        check_first_fit(type(self).__name__, problem, self.ridge, usual_warmup(problem, self.warmup))
        if not is_traced(self.scale) and self.scale == DEFAULT_SCALE and problem.horizon <= _SHORT_RUN:
            warnings.warn(
                f"SGLMPHERS's default scale of {DEFAULT_SCALE:g} was chosen for runs of 10⁹ rounds. In "
                f"{problem.horizon:,} rounds it mostly explores; a scale of 1 or 2 usually has far less regret",
                scope.GuaranteeWarning,
                stacklevel=1,
            )

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        square = (problem.dim, problem.dim)
        epoch = Epoch(
            start=jnp.zeros(()),
            fits=(Estimate.zeros(problem.dim), Estimate.zeros(problem.dim)),
            arm=Arm(features=jnp.zeros(problem.dim), index=jnp.zeros((), jnp.int32)),
            whitener=jnp.zeros(square),
            gain=RunningSum.zeros(square),
        )
        warmup = Warmup.start(problem, usual_warmup(problem, self.warmup), key, self.warmup_design)
        return State(problem.history(), epoch, warmup)

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        arms = observation.arms
        noise_key, tie_key = jax.random.split(key)

        def noise(plain: Estimate) -> Array:
            return self.scale * state.history.fitted_noise(problem, plain.theta, noise_key)

        def switch() -> Epoch:
            plain, perturbed = fit_and_perturb(problem, state.history, state.epoch.fits[0], self.ridge, noise)
            arm = state.epoch.arm if problem.arms is None else problem.arms.best(perturbed.theta, tie_key)

            hessian = state.history.hessian(problem, plain.theta, ridge=self.ridge)
            whitener = whitened(hessian, jnp.eye(problem.dim))
            status = jnp.where(jnp.isfinite(whitener).all(), plain.status, int(Status.SINGULAR))
            fits = (dataclasses.replace(plain, status=status), perturbed)
            return Epoch(jnp.asarray(observation.t, float), fits, arm, whitener, RunningSum.zeros(whitener.shape))

        warming = observation.t <= state.warmup.rounds
        due = (state.epoch.start == 0) | has_grown(state.epoch.gain.value, self.growth)
        epoch = when(due & ~warming, switch, state.epoch)

        arm = kept_arm(problem, arms, epoch.arm, lambda: arms.best(epoch.fits[1].theta, tie_key))
        warmup = state.warmup
        if warmup.rounds > 0:
            warmup, arm = when(warming, lambda: state.warmup.select(arms, key), (warmup, arm))
        return State(state.history, epoch, warmup), Decision(arm=arm)

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        vector = state.epoch.information(problem, feedback.arm.features)
        added = feedback.count * jnp.outer(vector, vector)
        # An arm outside the fit's domain, or one whose curvature overflows, adds enough to bring on a switch.
        added = jnp.where(jnp.isfinite(added).all(), added, (1 + self.growth) * jnp.eye(problem.dim))
        gain = state.epoch.gain.add(added)
        return State(state.history.add(feedback), state.epoch._replace(gain=gain), state.warmup)

    def repeats(self, problem: Problem, state: State, decision: Decision) -> Array:
        vector = state.epoch.information(problem, decision.arm.features)
        return jnp.where(state.epoch.start > 0, pulls_until_grown(state.epoch.gain.value, vector, self.growth), 1)

    def expected_decisions(self, problem: Problem) -> float:
        return usual_warmup(problem, self.warmup) + most_switches(problem, self.growth)
