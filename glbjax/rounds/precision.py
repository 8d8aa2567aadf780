"""Whether float32 clearly will not do, judged from the arms and theta* of a few seeds. No policy plays.

These are rules of thumb. They are why float32 gives a warning, and no reason to trust it where it gives none.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from glbjax._backend import compiling
from glbjax._backend.tracing import at_once, numerics
from glbjax.protocol import Observation, Policy
from glbjax.rounds.spec import RunSpec, survey
from glbjax.rounds.steps import REWARDS, SELECT, Bandit, checked_outcome
from glbjax.solvers.optimistic import SCORE_ROUNDING

_SEEDS = 5
_LEAST_ROUNDS = 8
_MOST_ARMS = 4096
_MOST_ENTRIES = 2**21
"""A problem whose sample would have more numbers than this is judged from one seed."""

# The shares that rounding may reach. docs/explanation/numerics.md says what each is a share of.
_OF_STANDARD_ERROR = 0.1
_OF_SPREAD = 0.01
_OF_RIDGE = 0.01
_OF_INFORMATION = 0.25

_LOOSE_BOUND = 100
"""Past this norm bound, a direction that the features lack is held less firmly than by a ridge of 1."""
_COLLINEAR = 1e-12
"""A smaller eigenvalue, of the features' correlations, belongs to columns that are exactly collinear."""

_EPSILON = np.finfo(np.float32).eps


class Demand(NamedTuple):
    """The largest machine epsilon that will do, and what is wrong with a larger one."""

    epsilon: float
    reason: str


class _Sample(NamedTuple):
    """Some rounds of one seed. Where there is no theta*, all that follows from it is NaN."""

    rows: Any
    """The arms, of shape (rounds, arms, dim). For a set with no items, the axes stand in, at the arm bound."""
    theta: Any
    """Of shape (rounds, dim)."""
    information: Any
    """The most that one reward says about its score: the curvature over the dispersion."""
    reward: Any
    """A reward of round 1 in the units of a score, if the rewards need not follow theta*; else 0."""
    norm_bound: Any
    arm_bound: Any


def _round(bandit: Bandit, t: Array) -> tuple[Array, Array]:
    """The arms and theta* of a round, in the environment's first state."""
    state = bandit.first_state()
    arms = bandit.arms(state, t)
    axes = jnp.concatenate([jnp.eye(arms.dim), -jnp.eye(arms.dim)]) * bandit.problem.arm_bound
    rows = axes if arms.items is None else arms.items.rows
    theta = bandit.instance.theta(state, t) if bandit.instance.has_true_theta else jnp.full(arms.dim, jnp.nan)
    stride = math.ceil(len(rows) / _MOST_ARMS)
    return rows[::stride], jnp.asarray(theta, float)


def _first_reward(bandit: Bandit) -> Array:
    state = bandit.first_state()
    t = jnp.ones((), jnp.int32)
    observation = Observation(t=t, arms=bandit.arms(state, t))
    arm = observation.arms.random(bandit.key(SELECT, t))
    outcome, _ = bandit.instance.play(bandit.problem, state, observation, arm, bandit.key(REWARDS, t))
    outcome = checked_outcome(bandit.problem, outcome)
    return jnp.zeros(()) if bandit.problem.action.outcome_shape is None else jnp.abs(outcome).max()


def _samples(spec: RunSpec, indices: Array, rounds: Any) -> _Sample:
    def of_seed(index: Array) -> _Sample:
        bandit = spec.bandit(index)
        problem = bandit.problem
        rows, theta = jax.vmap(functools.partial(_round, bandit))(rounds)
        curvature = problem.family.curvature((rows * theta[:, None]).sum(axis=2)).max()
        reward = 0.0 if bandit.instance.follows_fixed_model else _first_reward(bandit)
        return _Sample(
            rows=rows,
            theta=theta,
            information=curvature / problem.family.dispersion,
            reward=jnp.abs(reward) / curvature,
            norm_bound=jnp.asarray(problem.norm_bound, float),
            arm_bound=jnp.asarray(problem.arm_bound, float),
        )

    return jax.vmap(of_seed)(indices)


def _weakest_directions(rows: np.ndarray) -> tuple[float, bool]:
    """The least eigenvalue of the features' correlations within their span, and whether the span lacks a direction."""
    sizes = np.sqrt((rows**2).mean(axis=0))
    scaled = rows[:, sizes > 0] / sizes[sizes > 0]
    eigenvalues = np.linalg.svd(scaled, compute_uv=False) ** 2 / len(rows)
    spanned = eigenvalues[eigenvalues > _COLLINEAR]
    return spanned.min(), len(spanned) < scaled.shape[1]


def _of_scores(sample: _Sample, longest: float, horizon: int) -> Iterator[Demand]:
    size = longest * np.linalg.norm(sample.theta, axis=1).max()
    standard_error = 1 / math.sqrt(sample.information * horizon)
    for one in (size, sample.reward):
        if 0 < one < math.inf:
            epsilon = _OF_STANDARD_ERROR * standard_error / (SCORE_ROUNDING * one)
            yield Demand(epsilon, "the scores are large beside what the run can resolve")
    if not 0 < size < math.inf:
        return
    spread = np.ptp(np.matvec(sample.rows, sample.theta), axis=1).max()
    if spread > _EPSILON * size:  # else the arms are equal but for how their numbers were rounded
        yield Demand(_OF_SPREAD * spread / (SCORE_ROUNDING * size), "the scores are large beside their gaps")


def _of_features(sample: _Sample, longest: float, horizon: int, ridge: float) -> Iterator[Demand]:
    """A Hessian's rounding is about 4·dim·epsilon times its diagonal."""
    dim = sample.rows.shape[-1]
    rows = sample.rows.reshape(-1, dim)
    rounding = 4 * dim
    yield Demand(_OF_RIDGE / (rounding * sample.information * longest**2), "the features are large beside the noise")

    diagonal_of_a_pull = sample.information * (rows**2).mean(axis=0).max()
    norm_bound = sample.norm_bound if 1 < sample.norm_bound < math.inf else 1
    weakest, lacks_a_direction = _weakest_directions(rows)
    # A poor arm may get as few as √horizon pulls, and the norm bound says the rest.
    known = weakest * math.sqrt(horizon) + 1 / (diagonal_of_a_pull * norm_bound**2)
    yield Demand(_OF_INFORMATION * known / (rounding * horizon), "the features are nearly collinear")
    if lacks_a_direction:
        # Along it there is only the ridge, or the norm bound.
        ridge = min(ridge, (_LOOSE_BOUND / norm_bound) ** 2)
        yield Demand(_OF_INFORMATION * ridge / (rounding * horizon * diagonal_of_a_pull), "the features are collinear")


def _of_seed(sample: _Sample, horizon: int, ridge: float) -> Demand:
    """The strictest demand of a sample that was drawn in float32, and is now in float64."""
    longest = np.linalg.norm(sample.rows, axis=2).max()
    if not 0 < longest < math.inf:
        return Demand(math.inf, "")
    if longest < sample.arm_bound < math.inf:  # it also covers the arms that were not drawn
        longest = sample.arm_bound
    if not 0 < sample.information < math.inf:
        sample = sample._replace(information=1.0)
    return min(*_of_scores(sample, longest, horizon), *_of_features(sample, longest, horizon, ridge))


def scores_exceed_float32(spec: RunSpec, index: Array) -> Array:
    """The first rule of `_of_scores`, for one seed of an environment that is being traced."""
    horizon = spec.horizon
    sample = _samples(spec, jnp.asarray(index)[None], _spread_rounds(horizon, _LEAST_ROUNDS))
    size = jnp.linalg.norm(sample.rows, axis=-1).max() * jnp.linalg.norm(sample.theta, axis=-1).max()
    return SCORE_ROUNDING * _EPSILON * size * jnp.sqrt(sample.information[0] * horizon) > _OF_STANDARD_ERROR


def _spread_rounds(horizon: int, count: int) -> np.ndarray:
    return np.linspace(1, min(horizon, 2**31 - 1), count).astype(np.int32)


def ridge_of(policy: Policy) -> float:
    """The policy's own, if it names one below the usual 1."""
    ridge = getattr(getattr(policy, "policy", policy), "ridge", None)
    return float(ridge) if isinstance(ridge, np.ndarray) and ridge.ndim == 0 and 0 < ridge < 1 else 1.0


def beyond_float32(spec: RunSpec) -> str | None:
    """Why float32 will not do, or None. It goes by the middle one of a few seeds, so that no odd instance decides."""
    horizon = spec.horizon
    found = survey(spec)
    arms = found.arms
    n_arms = 2 * arms.dim if found.items is None else min(found.n_arms, _MOST_ARMS)
    n_rounds = max(_LEAST_ROUNDS, math.ceil(4 * arms.dim / n_arms))
    n_seeds = _SEEDS if _SEEDS * n_rounds * n_arms * arms.dim <= _MOST_ENTRIES else 1
    rounds = _spread_rounds(horizon, n_rounds)
    with numerics(spec.precision), at_once():
        samples = compiling.call(_samples, spec.without_policy(), np.arange(n_seeds, dtype=np.uint32), rounds)
    samples = jax.tree.map(lambda values: np.asarray(values, np.float64), samples)
    ridge = ridge_of(spec.policy)
    demands = [_of_seed(_Sample(*own), horizon, ridge) for own in zip(*samples, strict=True)]
    middle = sorted(demands)[n_seeds // 2]
    return middle.reason if middle.epsilon < _EPSILON else None
