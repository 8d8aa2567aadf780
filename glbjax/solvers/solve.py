"""The fit and its result: damped Newton, and L-BFGS where a Hessian in every iteration costs too much."""

import enum
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from glbjax import validation
from glbjax._backend.batching import over_seeds, repeat_while, seed_count, until_all_done, when
from glbjax._backend.tracing import tolerance
from glbjax.families.base import Family
from glbjax.solvers import domain
from glbjax.solvers.ball import ball_step, distance_to_sphere
from glbjax.solvers.kernels.linalg import Matrices, Scalars, Vectors, add_diagonal, cholesky, diagonal, dot, seeds_last
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.objective import Loss, Objective, Task
from glbjax.solvers.summary import Errors, Summary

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


class Status(enum.IntEnum):
    """Why a solve stopped."""

    CONVERGED = 0
    ITERATION_LIMIT = 1
    SINGULAR = 2
    NOT_FINITE = 3
    NO_DOMAIN = 4


_REASONS = {
    Status.CONVERGED: "converged",
    Status.ITERATION_LIMIT: "no minimiser was found within the iteration limit: without a ridge or a norm bound, "
    "separable data have none",
    Status.SINGULAR: "there is no unique minimiser at this precision: the data are separable or the features are "
    "collinear; a ridge or a norm bound gives one",
    Status.NOT_FINITE: "the data or the loss were not finite",
    Status.NO_DOMAIN: "this family needs x·theta < 0 on every row, and no such theta was found; an intercept gives one",
}


class Estimate(eqx.Module):
    """The result of one solve. The simulator counts those that a policy keeps in its state.

    Attributes:
        theta: The minimiser, or the last finite iterate if the solve failed.
        status: 0 if the solve converged; `reason` puts the other codes into words.
        steps: The number of iterations.
        counted: Set by the loop once it has counted this solve.
    """

    _: KW_ONLY
    theta: Float[Array, " dim"]
    status: ArrayLike = 0
    steps: ArrayLike = 0
    counted: ArrayLike = False

    def __repr__(self) -> str:
        return f"Estimate(theta={self.theta}, converged={self.converged}, steps={self.steps})"

    @staticmethod
    def zeros(dim: int) -> "Estimate":
        """The estimate to start from, before any fit."""
        zero = jnp.zeros((), jnp.int32)
        return Estimate(theta=jnp.zeros(dim), status=zero, steps=zero, counted=jnp.ones((), bool))

    @property
    def converged(self) -> ArrayLike:
        """Whether the solve found the minimiser."""
        return self.status == int(Status.CONVERGED)

    @property
    def reason(self) -> str:
        """Why the solve stopped. It needs the status of one solve, outside `jit`."""
        return _REASONS[Status(int(self.status))]  # type: ignore[arg-type]


# A seed that is still running when the loop ends has reached the limit.
_RUNNING = int(Status.ITERATION_LIMIT)


class _State(NamedTuple):
    """The state of a block's solves. `status` and `steps` have shape (seeds,)."""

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


class _Direction(NamedTuple):
    """Newton's step from a point, and what was found on the way."""

    step: Vectors
    multiplier: Scalars
    decrement: Scalars
    reach: Scalars
    is_small: Array
    is_usable: Array
    is_finite: Array
    is_flat: Array
    """Whether no point of the ball has anything to gain."""
    errors: Errors | None


def _is_running(state: _State) -> Array:
    return (state.status == _RUNNING) & (state.steps < ITERATION_LIMIT)


def _direction(objective: Objective, state: _State) -> _Direction:
    theta = state.theta
    bound = objective.norm_bound
    gradient, hessian, errors = objective.derivatives(theta, _is_running(state), state.allowed)
    if bound is None:
        step, decrement, regular = _free_step(gradient, hessian, objective.ridge)
        multiplier = state.multiplier
        flat = jnp.zeros((), bool)
    else:
        step, decrement, multiplier, regular = ball_step(theta, gradient, hessian, bound, state.multiplier)
        flat = jnp.abs(gradient).sum(axis=0) * bound <= _nothing_to_gain(theta.dtype)
    small = _is_small(theta, hessian, multiplier, step, decrement)
    reach = objective.loss.reach(theta, step, _is_running(state), enough=jnp.where(small, _FINAL_REACH, 1))
    usable = regular & jnp.isfinite(decrement + reach)
    finite = jnp.isfinite(gradient + diagonal(hessian)).all(axis=0)
    return _Direction(step, multiplier, decrement, reach, small, usable, finite, flat, errors)


def _step_length(objective: Objective, state: _State, found: _Direction) -> Scalars:
    room = jnp.full_like(found.reach, _LONGEST)
    if objective.norm_bound is not None:
        room = jnp.maximum(distance_to_sphere(state.theta, found.step, objective.norm_bound), 1)
    slow = state.steps >= _PATIENCE
    search = _is_running(state) & found.is_usable & (found.reach > jnp.where(slow, 0.5, _FAR))
    return objective.step_length(state.theta, found.step, found.reach, search, longest=jnp.where(slow, room, 1))


def _iterate(objective: Objective, state: _State) -> _State:
    """One damped Newton step, and whether that ends the solve."""
    found = _direction(objective, state)
    move = jnp.where(found.is_flat, 0, _step_length(objective, state, found) * found.step)
    usable = found.is_usable | found.is_flat
    converged = (found.is_small & (found.reach <= _FINAL_REACH)) | found.is_flat
    allowed = state.allowed
    if found.errors is not None:
        converged &= found.errors.gradient <= _final_error(move.dtype)
        early = jnp.where(found.is_small | ~usable, 0, _EARLY_SHARE * jnp.sqrt(found.decrement))
        allowed = jnp.maximum(early, _final_error(move.dtype))

    # A warm start may overflow on a row that it has not seen. Zero never does, where it is in the domain.
    restart = ~usable & (state.steps == 0) & (not objective.half_line)
    failure = jnp.where(found.is_finite, Status.SINGULAR, Status.NOT_FINITE)
    status = jnp.where(usable, jnp.where(converged, Status.CONVERGED, _RUNNING), jnp.where(restart, _RUNNING, failure))
    return _State(
        theta=jnp.where(usable, objective.inside(state.theta + move), jnp.where(restart, 0, state.theta)),
        multiplier=jnp.where(usable, found.multiplier, 0),
        allowed=allowed,
        status=status.astype(jnp.int32),
        steps=state.steps + 1,
    )


@over_seeds
def newton(task: Task) -> Estimate:
    """Solves one seed's task. Under `vmap` the whole block is solved together."""
    objective = Objective(task)
    zeros = jnp.zeros(objective.start.shape[1], jnp.int32)
    first = _State(
        theta=objective.start,
        multiplier=jnp.zeros_like(objective.start[0]),
        allowed=jnp.full_like(objective.start[0], _final_error(objective.start.dtype)),
        status=zeros + _RUNNING,
        steps=zeros,
    )
    state = until_all_done(_is_running, lambda state: _iterate(objective, state), first)
    # If zero was no better a start, the warm start is the best guess that there is.
    stranded = (state.status != Status.CONVERGED) & (state.theta == 0).all(axis=0)
    theta = jnp.where(stranded, objective.start, state.theta)
    status = state.status
    if objective.half_line:
        status = jnp.where(domain.outside(objective.likelihood, objective.start), int(Status.NO_DOMAIN), status)
    return Estimate(theta=theta.T, status=status, steps=state.steps, counted=zeros.astype(bool))


_LBFGS_LIMIT = 500

# Newton ends with a full step, which squares its error. This solver has none, so it asks for more.
_TIGHTER = 1e-2


class _Descent(NamedTuple):
    """The state of a block's solves. The flags and `steps` have shape (seeds,)."""

    theta: Vectors
    memory: Any
    """optax's record of the recent steps and gradients, with the seeds on the first axis."""
    running: Array
    certified: Array
    """Which seeds are proven to have converged."""
    steps: Array


@over_seeds
def descend(task: Task) -> Estimate:
    """L-BFGS alone. It claims convergence only where ‖gradient‖²/ridge, a bound on the decrement, proves it."""
    objective = Objective(task)
    import optax  # slow to import

    directions = optax.scale_by_lbfgs()
    target = _TIGHTER * tolerance(objective.start.dtype) ** 2

    def iterate(_: Array, state: _Descent) -> _Descent:
        theta = state.theta
        gradient = objective.gradient(theta, state.running)
        certified = (objective.ridge > 0) & (dot(gradient, gradient) <= target * objective.ridge)
        uphill, memory = jax.vmap(directions.update)(gradient.T, state.memory, theta.T)
        line = -uphill.T
        # optax's line searches compare losses, which stalls in float32. Newton's step along the line does not.
        slope = dot(gradient, line)
        step = -slope / objective.bend(theta, line, state.running) * line
        reach = objective.likelihood.only(state.running).reach(theta, step)
        moving = state.running & ~certified & jnp.isfinite(step).all(axis=0)
        length = objective.step_length(theta, step, reach, search=moving & (reach > 2), longest=jnp.ones_like(reach))
        moved = theta + length * step
        kept = objective.inside(moved)
        # Newton takes over at the boundary, and where there is no ridge to prove anything with.
        stalled = (moved == theta).all(axis=0)
        spent = stalled | ((objective.ridge == 0) & (-dot(gradient, step) <= target))
        return _Descent(
            theta=jnp.where(moving, kept, theta),
            memory=memory,
            running=moving & ~spent & (kept == moved).all(axis=0),
            certified=state.certified | (state.running & certified),
            steps=state.steps + moving,
        )

    zeros = jnp.zeros(objective.start.shape[1], jnp.int32)
    nobody = zeros.astype(bool)
    memory = jax.vmap(directions.init)(objective.start.T)
    first = _Descent(objective.start, memory, running=~nobody, certified=nobody, steps=zeros)
    _, state = repeat_while(lambda state: state.running.any(), iterate, first, _LBFGS_LIMIT)
    status = jnp.where(state.certified, Status.CONVERGED, Status.ITERATION_LIMIT).astype(jnp.int32)
    return Estimate(theta=state.theta.T, status=status, steps=state.steps, counted=nobody)


def lbfgs(task: Task) -> Estimate:
    """Solves one seed's task. Newton finishes any solve that L-BFGS cannot prove to have converged."""
    rough = descend(task)

    def finish() -> Estimate:
        exact = newton(task._replace(start=rough.theta))
        return eqx.tree_at(lambda estimate: estimate.steps, exact, exact.steps + rough.steps)

    return when(jnp.logical_not(rough.converged), finish, rough)


LBFGS_FROM = 40
"""The dimension from which `solver="auto"` is L-BFGS; `benchmarks/solvers.py` measures both."""


def solver_name(solver: str, dim: int) -> str:
    """The solver to use, "newton" or "lbfgs". For "auto" the dimension decides."""
    if validation.choice("solver", solver, ("auto", "newton", "lbfgs")) != "auto":
        return solver
    return "lbfgs" if dim >= LBFGS_FROM else "newton"


def solve(
    family: Family,
    rows: Rows,
    start: ArrayLike | None,
    *,
    ridge: ArrayLike,
    norm_bound: ArrayLike | None,
    shift: ArrayLike | None,
    solver: str = "auto",
    summary: Summary | None = None,
) -> Estimate:
    """Minimises loss(theta) + ridge·‖theta‖²/2 - shift·theta for one seed, over the ball if there is one.

    Only Newton can use a summary, so it is the solver wherever there is one.
    """
    dim = len(rows.x)
    dtype = rows.x.dtype

    def vector(value: ArrayLike | None) -> Array:
        return jnp.zeros(dim, dtype) if value is None else jnp.asarray(value, dtype).reshape(dim)

    bound = None if norm_bound is None else jnp.asarray(norm_bound, dtype)
    task = Task(family, rows, vector(start), jnp.asarray(ridge, dtype), vector(shift), bound, summary)
    if summary is None and solver_name(solver, dim) == "lbfgs":
        return lbfgs(task)
    return newton(task)


@over_seeds
def hessian(family: Family, rows: Rows, summary: Summary | None, theta: Array, ridge: Array) -> Array:
    """ridge·I + Σ count·psi''(x·theta)·x xᵀ / g, for one seed, of shape (dim, dim)."""
    block_size = seed_count((family, rows, summary, theta, ridge))
    (theta,) = seeds_last(theta, seeds=block_size)
    loss = Loss(family, rows, summary, ridge, block_size)
    return add_diagonal(loss.hessian(theta, tolerance(theta.dtype)), ridge).transpose(2, 0, 1)
