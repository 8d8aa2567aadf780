"""How fine an arithmetic a problem needs, judged from the arms and theta* of a few seeds. Nothing is played."""

import functools
import math
from collections.abc import Iterator, MutableMapping
from typing import Any, NamedTuple

import cachetools
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from glbjax._backend.compiling import compiled_once, tracing
from glbjax._backend.precision import at_once, numerics
from glbjax.core.environment import Environment
from glbjax.rounds.bandit import Bandit
from glbjax.rounds.planning import Prepared
from glbjax.solvers.optimistic import SCORE_ROUNDING

_SEEDS = 5
_LEAST_ROUNDS = 8
_MOST_ARMS = 4096
_MOST_ENTRIES = 2**21
"""A problem whose sample would have more numbers than this is judged from one seed."""

# The shares that rounding may reach. docs/precision.md says what each is a share of.
_OF_STANDARD_ERROR = 0.1
_OF_SPREAD = 0.01
_OF_RIDGE = 0.01
_OF_INFORMATION = 0.25
_COLLINEAR = 1e-12
"""A smaller eigenvalue, of the features' correlations, belongs to columns that are exactly collinear."""

_COMPILED: MutableMapping[Any, Any] = cachetools.LRUCache(32)


class Demand(NamedTuple):
    """The largest machine epsilon that will do, and what is wrong with a larger one."""

    epsilon: float
    reason: str

    def is_met_by(self, precision: str) -> bool:
        return bool(np.finfo(precision).eps <= self.epsilon)


class _Sample(NamedTuple):
    """Some rounds of one seed. Where there is no theta*, all that follows from it is NaN."""

    rows: Any
    """The arms, of shape (rounds, arms, dim). Those of the ball are its axes."""
    theta: Any
    """Of shape (rounds, dim)."""
    information: Any
    """The most that one reward says about its score: the curvature over the dispersion."""
    norm_bound: Any


@functools.partial(jax.jit, static_argnums=1)
def _samples(env: Environment, horizon: int, seed: Array, indices: Array, rounds: Array) -> _Sample:
    def of_seed(index: Array) -> _Sample:
        bandit = Bandit(env, horizon, seed, index)
        state = bandit.first_state()
        family = bandit.problem.family

        def of_round(t: Array) -> tuple[Array, Array]:
            arms = bandit.arms(state, t)
            rows = arms.rows if arms.finite else jnp.concatenate([jnp.eye(arms.dim), -jnp.eye(arms.dim)])
            stride = math.ceil(len(rows) / _MOST_ARMS)
            return rows[::stride], jnp.asarray(bandit.instance.theta(state, t), float)

        rows, theta = jax.vmap(of_round)(rounds)
        scores = (rows * theta[:, None]).sum(axis=2)
        information = (family.curvature(scores) / family.dispersion).max()
        return _Sample(rows, theta, information, jnp.asarray(bandit.problem.norm_bound, float))

    return jax.vmap(of_seed)(indices)


def _weakest_directions(rows: np.ndarray) -> tuple[float, bool]:
    """The least eigenvalue of the features' correlations within their span, and whether the span lacks a direction."""
    sizes = np.sqrt((rows**2).mean(axis=0))
    scaled = rows[:, sizes > 0] / sizes[sizes > 0]
    eigenvalues = np.linalg.svd(scaled, compute_uv=False) ** 2 / len(rows)
    spanned = eigenvalues[eigenvalues > _COLLINEAR]
    return spanned.min(), len(spanned) < scaled.shape[1]


def _demands(sample: _Sample, horizon: int) -> Iterator[Demand]:
    """Those of one seed, in float64."""
    dim = sample.rows.shape[-1]
    rows = sample.rows.reshape(-1, dim)
    longest = np.linalg.norm(rows, axis=1).max()
    if not 0 < longest < math.inf:
        return
    information = sample.information if 0 < sample.information < math.inf else 1.0

    score_size = longest * np.linalg.norm(sample.theta, axis=1).max()
    if 0 < score_size < math.inf:
        blur = SCORE_ROUNDING * score_size
        standard_error = 1 / math.sqrt(information * horizon)
        yield Demand(_OF_STANDARD_ERROR * standard_error / blur, "the scores are large beside what the run can resolve")
        spread = np.ptp(np.matvec(sample.rows, sample.theta), axis=1).max()
        if spread > 0:
            yield Demand(_OF_SPREAD * spread / blur, "the scores are large beside their gaps")

    # A Hessian's rounding is about 4·dim·epsilon times its diagonal. `diagonal` is what one pull adds to that.
    rounding = 4 * dim
    yield Demand(_OF_RIDGE / (rounding * information * longest**2), "the features are large beside the noise")
    diagonal = information * (rows**2).mean(axis=0).max()
    weakest, lacks_a_direction = _weakest_directions(rows)
    # A poor arm may get as few as √horizon pulls, and the norm bound says the rest.
    known = weakest * math.sqrt(horizon) + 1 / (diagonal * np.fmax(sample.norm_bound, 1) ** 2)
    yield Demand(_OF_INFORMATION * known / (rounding * horizon), "the features are nearly collinear")
    if lacks_a_direction:  # along it there is only a ridge, which is usually 1
        yield Demand(_OF_INFORMATION / (rounding * horizon * diagonal), "the features are collinear")


def demand_of(prepared: Prepared, seed: int) -> Demand:
    """That of the middle one of the first few seeds, so that one odd instance does not decide."""
    horizon = prepared.plan.horizon
    arms = prepared.survey.arms
    n_arms = min(arms.rows.shape[0], _MOST_ARMS) if arms.finite else 2 * arms.dim
    n_rounds = 1
    if prepared.survey.problem.arms is None:
        n_rounds = max(_LEAST_ROUNDS, math.ceil(4 * arms.dim / n_arms))
    n_seeds = _SEEDS if _SEEDS * n_rounds * n_arms * arms.dim <= _MOST_ENTRIES else 1
    rounds = np.linspace(1, min(horizon, 2**31 - 1), n_rounds).astype(np.int32)
    inputs = (np.uint32(seed), np.arange(n_seeds, dtype=np.uint32), rounds)
    env = prepared.setup.env
    with numerics(prepared.precision), at_once(), tracing():
        compiled = compiled_once(_samples.trace(env, horizon, *inputs), _COMPILED, optimised=False)
        samples = [np.asarray(values, np.float64) for values in compiled(env, *inputs)]
    nothing = Demand(math.inf, "")
    strictest = [min(_demands(_Sample(*own), horizon), default=nothing) for own in zip(*samples, strict=True)]
    return sorted(strictest)[n_seeds // 2]
