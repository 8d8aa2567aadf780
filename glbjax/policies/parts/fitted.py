"""The state of a policy that warms up, and then plays by some fits of its history."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax.protocol import Arm, Decision, Estimate, Feedback, InputError, Observation, Problem, draw_normal, keys, when
from glbjax.protocol.history import History
from glbjax.protocol.problem import Schedule
from glbjax.protocol.warmup import Warmup
from glbjax.validation import is_traced

Fits = tuple[Estimate, ...]

_FEW_BATCHES = 32
"""With no more fits than this, reading the rows for each costs less than keeping a summary of them."""


def first_mark(problem: Problem, history: History) -> Array | None:
    """A mark that no history has, if a fit is to be kept until its history's mark changes; else None.

    That pays only in batches, and a history that fades changes in every round.
    """
    if problem.batch == 1 or problem.forgetting is not None or history.mark is None:
        return None
    return jnp.full_like(history.mark, -1)


class Kept(NamedTuple):
    """What goes with the plain fit while that is kept within a batch."""

    mark: Array
    hessian: Array


class Fitted(NamedTuple):
    history: History
    fits: Fits
    """The last round's, which this round's start from."""
    warmup: Warmup
    kept: Kept | None = None

    @staticmethod
    def start(problem: Problem, warmup: Warmup, n_fits: int = 1, only_plain: bool = False) -> "Fitted":
        """`only_plain` says that nothing but the plain fit and its Hessian reads the history."""
        history = problem.history()
        mark = first_mark(problem, history)
        has_few_fits = only_plain and mark is not None and Schedule(problem).n_batches <= _FEW_BATCHES
        if has_few_fits and history.capacity is not None:
            history = problem.history(rows=problem.capacity)  # it keeps no summary
        kept = None if mark is None else Kept(mark, jnp.eye(problem.dim))
        return Fitted(history, (Estimate.zeros(problem.dim),) * n_fits, warmup, kept)

    def with_news(self, problem: Problem, ridge: ArrayLike, t: Array) -> "Fitted":
        """In batches, the state with a new plain fit if there are new data. Call it before the next three methods."""
        if self.kept is None:
            return self

        def refit() -> tuple[Estimate, Kept]:
            plain = self.history.fit(problem, self.fits[0], ridge=ridge)
            return plain, Kept(self.history.mark, self.history.hessian(problem, plain.theta, ridge=ridge))

        is_due = (self.history.mark != self.kept.mark).any() & (t > self.warmup.rounds)
        plain, kept = when(is_due, refit, (self.fits[0], self.kept))
        return self._replace(fits=(plain, *self.fits[1:]), kept=kept)

    def plain_fit(self, problem: Problem, ridge: ArrayLike) -> Estimate:
        return self.history.fit(problem, self.fits[0], ridge=ridge) if self.kept is None else self.fits[0]

    def hessian(self, problem: Problem, plain: Estimate, ridge: ArrayLike) -> Array:
        """That at the plain fit, with the ridge."""
        return self.history.hessian(problem, plain.theta, ridge=ridge) if self.kept is None else self.kept.hessian

    def plain_and_perturbed(
        self, problem: Problem, ridge: ArrayLike, shift_at: Callable[[Estimate], Array]
    ) -> tuple[Estimate, Estimate]:
        """What `fit_and_perturb` gives. The perturbed fit is fresh in every round."""
        plain = self.fits[0]
        if self.kept is None:
            return fit_and_perturb(problem, self.history, plain, ridge, shift_at)
        return plain, self.history.fit(problem, plain, ridge=ridge, shift=shift_at(plain))

    def after_warmup(
        self,
        rule: Callable[[PRNGKeyArray, PRNGKeyArray], tuple[Fits, Arm]],
        observation: Observation,
        key: PRNGKeyArray,
    ) -> tuple["Fitted", Decision]:
        """Plays the warm-up while it lasts, and then `rule(noise_key, tie_key)`, which gives new fits and the arm."""

        def explore() -> tuple[Fits, Warmup, Arm]:
            warmup, arm = self.warmup.select(observation.arms, key)
            return self.fits, warmup, arm

        def exploit() -> tuple[Fits, Warmup, Arm]:
            fits, arm = rule(*keys.pair(key))
            return fits, self.warmup, arm

        if self.warmup.rounds == 0:
            fits, warmup, arm = exploit()
        else:
            fits, warmup, arm = lax.cond(observation.t <= self.warmup.rounds, explore, exploit)
        return self._replace(fits=fits, warmup=warmup), Decision(arm=arm)

    def add(self, feedback: Feedback) -> "Fitted":
        return self._replace(history=self.history.add(feedback))


def fit_and_perturb(
    problem: Problem, history: History, start: Estimate, ridge: ArrayLike, shift_at: Callable[[Estimate], Array]
) -> tuple[Estimate, Estimate]:
    """The plain fit, and the fit with the shift that `shift_at` gives for it.

    They are two turns of a loop, so that the solver is compiled only once.
    """

    def turn(state: tuple[Array, Array, Estimate, Estimate]) -> tuple[Array, Array, Estimate, Estimate]:
        done, shift, _, latest = state
        fit = history.fit(problem, latest, ridge=ridge, shift=shift)
        return done + 1, lax.cond(done == 0, lambda: shift_at(fit), lambda: shift), latest, fit

    first = (jnp.zeros((), jnp.int32), jnp.zeros(problem.dim), start, start)
    _, _, plain, perturbed = lax.while_loop(lambda state: state[0] < 2, turn, first)
    return plain, perturbed


def check_first_fit(name: str, problem: Problem, ridge: float, warmup_rounds: int) -> None:
    """Refuses a ridge of 0 unless the warm-up gives the first fit a unique solution."""
    if is_traced(ridge) or ridge > 0:
        return
    if problem.rank < problem.dim:
        raise InputError(
            f"{name} has ridge=0, but the arms span only {problem.rank} of {problem.dim} "
            "dimensions, so the fit has no unique solution; use a positive ridge"
        )
    if warmup_rounds < problem.dim:
        raise InputError(
            f"{name} has ridge=0, so its first fit needs a warmup of at least {problem.dim} "
            f"rounds, one for each dimension, not {warmup_rounds}"
        )


def usual_warmup(problem: Problem, warmup: int | None) -> int:
    """The given rounds, or else 3 for each feature."""
    return 3 * problem.dim if warmup is None else warmup


def laplace_noise(key: PRNGKeyArray, estimate: Estimate, hessian: Array) -> Array:
    """A draw from N(0, hessian⁻¹). After a failed fit, which is counted, the Hessian is not trusted: there is none."""
    return jnp.where(estimate.converged, draw_normal(key, hessian), 0)
