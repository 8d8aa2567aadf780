"""Damped Newton, for the plain and the perturbed problem."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax._backend.batching import over_seeds
from glbjax._backend.precision import tolerance
from glbjax.solvers import domain
from glbjax.solvers.ball import ball_step, distance_to_sphere
from glbjax.solvers.estimate import Estimate, Status
from glbjax.solvers.kernels.layout import Matrices, Scalars, Vectors, dot
from glbjax.solvers.kernels.linalg import cholesky, diagonal
from glbjax.solvers.objective import Objective, Task

ITERATION_LIMIT = 200

# A reach below 1 proves that a minimiser exists. On separable data the decrement vanishes, but the reach does not.
_FINAL_REACH = 0.1
# A line search costs every seed of the block several passes, so it is kept for long steps and slow solves.
_FAR = 16.0
_PATIENCE = 8
_LONGEST = 64.0
# The last step leaves less than 0.4 of the tolerance, even with a Hessian that only steers. A summary may use the rest.
_SUMMARY_SHARE = 0.6
# Far from the minimiser, a gradient need only be right to this share of the last step.
_EARLY_SHARE = 0.1

# A seed that is still running when the loop ends has reached the limit.
_RUNNING = int(Status.ITERATION_LIMIT)


class _State(NamedTuple):
    """The state of a block's solves. `status` and `steps` have shape (seeds,)."""

    iteration: Array
    theta: Vectors
    multiplier: Scalars
    """The ball's Lagrange multiplier in the last step, from which the next step starts its search."""
    allowed: Scalars
    """How many standard errors the next gradient may be wrong by."""
    status: Array
    steps: Array


def _free_step(gradient: Vectors, hessian: Matrices, ridge: Scalars) -> tuple[Vectors, Scalars, Array]:
    """The Newton step, its squared decrement, and whether the Hessian was regular enough to trust them."""
    factor = cholesky(hessian, once=True)
    half = factor.forward(-gradient)
    eps = jnp.finfo(gradient.dtype).eps
    # Without a ridge, rounding noise in a vanishing direction could pass for convergence, so the test is stricter.
    least = jnp.where(ridge > 0, 2 * eps, eps**0.75)
    step = factor.backward(half)
    decrement = dot(half, half)
    noise = least * diagonal(hessian)
    clear_pivots = (factor.pivots() ** 2 > noise).all(axis=0)
    # The pivots can miss a direction whose curvature is only rounding; a step along it cannot.
    clear_step = decrement >= dot(noise * step, step)
    return step, decrement, clear_pivots & clear_step


def _final_error(dtype: jnp.dtype) -> float:
    """How many standard errors the gradient of the last step may be wrong by."""
    return _SUMMARY_SHARE * tolerance(dtype)


def _nothing_to_gain(dtype: jnp.dtype) -> float:
    """A solve ends once no point of the ball can have a loss that is lower by about this much.

    Far out on a flat tail, a step gains only a factor of e. So this must come before the limit on the iterations does,
    and before the derivatives underflow.
    """
    return max(tolerance(dtype) ** 12, 1e-60, float(jnp.finfo(dtype).tiny) ** 0.5)


def _is_small(theta: Vectors, hessian: Matrices, multiplier: Scalars, step: Vectors, decrement: Scalars) -> Array:
    """Whether each seed's step is within the tolerance, of shape (seeds,)."""
    # With enough data, one unit in the last place of theta is more than the tolerance.
    resolution = (8 * jnp.finfo(theta.dtype).eps) ** 2 * dot(diagonal(hessian) + multiplier, theta**2)
    resolved = (decrement <= resolution) & (dot(step, step) <= 1e-6 * dot(theta, theta))
    return (decrement <= tolerance(theta.dtype) ** 2) | resolved


def _unfinished(state: _State) -> Array:
    return (state.status == _RUNNING).any() & (state.iteration < ITERATION_LIMIT)


def _iterate(objective: Objective, state: _State) -> _State:
    """One damped Newton step for each seed that is still running."""
    theta = state.theta
    bound = objective.norm_bound
    running = state.status == _RUNNING
    gradient, hessian, errors = objective.derivatives(theta, running, state.allowed)
    if bound is None:
        step, decrement, regular = _free_step(gradient, hessian, objective.ridge)
        multiplier = state.multiplier
        room = jnp.full_like(decrement, _LONGEST)
    else:
        step, decrement, multiplier, regular = ball_step(theta, gradient, hessian, bound, state.multiplier)
        room = jnp.maximum(distance_to_sphere(theta, step, bound), 1)
    small = _is_small(theta, hessian, multiplier, step, decrement)
    reach = objective.loss.reach(theta, step, running, enough=jnp.where(small, _FINAL_REACH, 1))

    usable = regular & jnp.isfinite(decrement + reach)
    slow = state.iteration >= _PATIENCE
    search = running & usable & (reach > jnp.where(slow, 0.5, _FAR))
    length = objective.step_length(theta, step, reach, search, longest=jnp.where(slow, room, 1))

    converged = small & (reach <= _FINAL_REACH)
    if bound is not None:
        flat = jnp.abs(gradient).sum(axis=0) * bound <= _nothing_to_gain(theta.dtype)
        usable |= flat
        converged |= flat
        length = jnp.where(flat, 0, length)
        step = jnp.where(flat, 0, step)
    allowed = state.allowed
    if errors is not None:
        converged &= errors.gradient <= _final_error(theta.dtype)
        early = jnp.where(small | ~usable, 0, _EARLY_SHARE * jnp.sqrt(decrement))
        allowed = jnp.maximum(early, _final_error(theta.dtype))

    finite = jnp.isfinite(gradient + diagonal(hessian)).all(axis=0)
    failure = jnp.where(finite, Status.SINGULAR, Status.NOT_FINITE)
    # A warm start may overflow on a row that it has not seen. Zero never does, where it is in the domain.
    restart = ~usable & (state.iteration == 0) & (not objective.half_line)
    status_if_usable = jnp.where(converged, Status.CONVERGED, _RUNNING)
    status_otherwise = jnp.where(restart, _RUNNING, failure)
    status = jnp.where(usable, status_if_usable, status_otherwise)
    moved = jnp.where(usable, objective.inside(theta + length * step), jnp.where(restart, 0, theta))

    # A finished seed is frozen, or its result would depend on how long its neighbours take.
    return _State(
        iteration=state.iteration + 1,
        theta=jnp.where(running, moved, theta),
        multiplier=jnp.where(usable, multiplier, 0),
        allowed=allowed,
        status=jnp.where(running, status, state.status).astype(jnp.int32),
        steps=state.steps + running,
    )


@over_seeds
def newton(task: Task) -> Estimate:
    """Solves one seed's task. Under `vmap` the whole block is solved together."""
    objective = Objective(task)
    zeros = jnp.zeros(objective.start.shape[1], jnp.int32)
    first = _State(
        iteration=zeros[0],
        theta=objective.start,
        multiplier=jnp.zeros_like(objective.start[0]),
        allowed=jnp.full_like(objective.start[0], _final_error(objective.start.dtype)),
        status=zeros + _RUNNING,
        steps=zeros,
    )
    state = lax.while_loop(_unfinished, lambda state: _iterate(objective, state), first)
    # If zero was no better a start, the warm start is the best guess that there is.
    stranded = (state.status != Status.CONVERGED) & (state.theta == 0).all(axis=0)
    theta = jnp.where(stranded, objective.start, state.theta)
    status = state.status
    if objective.half_line:
        status = jnp.where(domain.outside(objective.likelihood, objective.start), int(Status.NO_DOMAIN), status)
    return Estimate(theta=theta.T, status=status, steps=state.steps, counted=zeros.astype(bool))
