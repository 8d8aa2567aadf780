"""Jun, Jain, Nassif and Jamieson (2021)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts.allocation import design_for, fixed_rows, weighted_hessian
from glbjax.protocol import Decision, Estimate, Feedback, History, Observation, Policy, Problem, fields, scope, when
from glbjax.protocol.constants import Constants, check_kappa
from glbjax.protocol.matrices import widths

_ROUNDING = 0.1
"""The paper's epsilon, which pays for rounding a design to whole pulls."""
_DESIGN_STEPS = 100


class Phase(NamedTuple):
    number: Array
    """0 for the burn-in."""
    fit: Estimate
    active: Array
    ends: Array
    """The arms are played in turn, and this has the last round of each."""
    answer: Array


class State(NamedTuple):
    phase: Phase
    history: History
    left: Array
    """The rounds, this one included, for which the last choice holds."""


def _ends(before: Array, weights: Array, pulls: Array) -> Array:
    """The last round of each arm in a phase of that many pulls, rounded by the largest remainders."""
    longest = 2.0 ** (jnp.iinfo(before.dtype).bits - 3)
    pulls = jnp.fmin(jnp.ceil(pulls), longest)
    whole = jnp.floor(weights * pulls)
    ranks = jnp.argsort(jnp.argsort(whole - weights * pulls))
    return before + jnp.cumsum((whole + (ranks < pulls - whole.sum())).astype(before.dtype))


class RAGEGLM(Policy):
    """Names the best arm by elimination in phases, each a fixed design (Jun, Jain, Nassif and Jamieson 2021).

    A burn-in gives a first fit. Phase k plays a design for the differences between the arms that are left, fits, and
    drops each arm that is 2^-k or more below the best. Its rule stops when one is left, or once 2^-k <= epsilon. Within
    a phase it plays the arms in turn, so a run jumps, with one draw for each arm.

    The design has the code's 100 Frank-Wolfe steps for up to 20 features. With more, those would leave arms out, so the
    steps are multiplicative.

    Args:
        delta: The probability that it names a wrong arm. `gb.identify` sets it, and `epsilon` too.
        epsilon: An arm that is this close to the best in x·theta* counts as right. The paper has 0.
        scale: Multiplies the widths, and so the lengths of the phases by its square. Below 1 it voids the guarantee.
        variant: In the "paper", the pulls for the differences grow as 4^k, and each fit has only its phase's data. That
            is unconfirmed: it was not checked against the paper. "code" follows the port of Zeng et al. (2026), where
            they fall as 2^(1-k) and the fit has all the data. It carries no guarantee.
    """

    delta: float = fields.probability("delta", 0.05)
    epsilon: float = fields.nonnegative("epsilon", 0.0)
    scale: float = fields.positive("scale", 1.0)
    variant: str = fields.variant()
    proven_settings = {"scale": 1, "variant": "paper"}
    paper_scope = scope.Scope(
        "Jun, Jain, Nassif and Jamieson (2021)", "K; rarely a fit and a design", scope.BERNOULLI, scope.FIXED
    )
    check = check_kappa

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        rows = fixed_rows(problem)
        weights = design_for(problem, rows, jnp.zeros(problem.dim), rows, _DESIGN_STEPS)
        variance = Constants.of(problem).kappa * problem.dim * self._gamma(problem)
        ends = _ends(jnp.zeros((), int), weights, self._pulls(problem, variance, jnp.ones(())))
        answer = jnp.int32(0 if len(rows) == 1 else -1)
        burn_in = Phase(jnp.zeros(()), Estimate.zeros(problem.dim), jnp.ones(len(rows), bool), ends, answer)
        return State(burn_in, problem.history(), jnp.ones((), int))

    def select(
        self, problem: Problem, state: State, observation: Observation, key: PRNGKeyArray
    ) -> tuple[State, Decision]:
        t = jnp.asarray(observation.t, int)
        is_over = (t > state.phase.ends[-1]) & (state.phase.answer < 0)
        phase = when(is_over, lambda: self._next_phase(problem, state), state.phase)
        history = state.history
        if self.variant == "paper":
            history = history.discounted(jnp.where(is_over, 0.0, 1.0))
        planned = jnp.where(phase.answer < 0, (phase.ends < t).sum(), phase.answer)
        arm = observation.arms.argmax(jnp.arange(len(phase.ends)) == planned, key)
        left = jnp.where(phase.answer < 0, phase.ends[planned] - t + 1, jnp.iinfo(t.dtype).max // 2)
        return State(phase, history, left), Decision(arm=arm)

    def update(self, problem: Problem, state: State, feedback: Feedback, key: PRNGKeyArray) -> State:
        return state._replace(history=state.history.add(feedback))

    def answer(self, state: State) -> Array:
        return state.phase.answer

    def repeats(self, problem: Problem, state: State, decision: Decision) -> Array:
        return state.left

    def expected_decisions(self, problem: Problem) -> float:
        return 64 * fixed_rows(problem).shape[0]

    def _gamma(self, problem: Problem) -> Array:
        return problem.dim + jnp.log(6 * (2 + len(fixed_rows(problem))) / self.delta)

    def _pulls(self, problem: Problem, variance: Array, number: Array) -> Array:
        """The length of phase `number`. The burn-in counts as phase 1 here."""
        n_arms = len(fixed_rows(problem))
        log = jnp.log(2 * number**2 * n_arms * (2 + n_arms) / self.delta)
        return jnp.maximum(self.scale**2 * 3 * (1 + _ROUNDING) * variance * log, problem.dim**2 / _ROUNDING)

    def _next_phase(self, problem: Problem, state: State) -> Phase:
        """Fits, drops the arms that the phase has ruled out, and plans the next."""
        rows = fixed_rows(problem)
        ended = state.phase
        fit = state.history.fit(problem, ended.fit, norm_bound=problem.norm_bound)
        scores = jnp.where(ended.active, rows @ fit.theta, -jnp.inf)
        best = scores.argmax().astype(jnp.int32)
        accuracy = jnp.where(ended.number == 0, jnp.inf, 2.0**-ended.number)
        active = ended.active & ((scores[best] - scores < accuracy) | (scores == scores[best]))
        answer = jnp.where((active.sum() == 1) | (accuracy <= self.epsilon), best, -1)

        number = ended.number + 1
        growth = 4.0**number if self.variant == "paper" else 2.0 ** (1 - number)
        differences = jnp.where((active[:, None] & active)[..., None], rows[:, None] - rows, 0).reshape(-1, problem.dim)
        needs = jnp.concatenate([jnp.sqrt(self._gamma(problem)) * rows, 3.5 * jnp.sqrt(growth) * differences])
        directions = needs
        if self.variant == "code":
            directions = jnp.concatenate([rows, jnp.where(active[:, None], rows[best] - rows, 0)])
        weights = design_for(problem, rows, fit.theta, directions, _DESIGN_STEPS)
        hessian = weighted_hessian(problem, rows, problem.family.curvature(rows @ fit.theta), weights)
        variance = (widths(hessian, needs) ** 2).max()
        return Phase(
            number, fit, active, _ends(ended.ends[-1], weights, self._pulls(problem, variance, number)), answer
        )
