"""L-BFGS, for dimensions in which a Hessian in every iteration costs too much."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array

from glbjax._backend.batching import over_seeds, when
from glbjax._backend.precision import tolerance
from glbjax.solvers.estimate import Estimate, Status
from glbjax.solvers.kernels.layout import Vectors, dot
from glbjax.solvers.newton import newton
from glbjax.solvers.objective import Objective, Task

ITERATION_LIMIT = 500

# Newton ends with a full step, which squares its error. This solver has none, so it asks for more.
_TIGHTER = 1e-2


class _State(NamedTuple):
    """The state of a block's solves. The flags and `steps` have shape (seeds,)."""

    iteration: Array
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
    directions = optax.scale_by_lbfgs()
    target = _TIGHTER * tolerance(objective.start.dtype) ** 2

    def unfinished(state: _State) -> Array:
        return state.running.any() & (state.iteration < ITERATION_LIMIT)

    def iterate(state: _State) -> _State:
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
        return _State(
            iteration=state.iteration + 1,
            theta=jnp.where(moving, kept, theta),
            memory=memory,
            running=moving & ~spent & (kept == moved).all(axis=0),
            certified=state.certified | (state.running & certified),
            steps=state.steps + moving,
        )

    zeros = jnp.zeros(objective.start.shape[1], jnp.int32)
    nobody = zeros.astype(bool)
    first = _State(
        iteration=zeros[0],
        theta=objective.start,
        memory=jax.vmap(directions.init)(objective.start.T),
        running=~nobody,
        certified=nobody,
        steps=zeros,
    )
    state = lax.while_loop(unfinished, iterate, first)
    status = jnp.where(state.certified, Status.CONVERGED, Status.ITERATION_LIMIT).astype(jnp.int32)
    return Estimate(theta=state.theta.T, status=status, steps=state.steps, counted=nobody)


def lbfgs(task: Task) -> Estimate:
    """Solves one seed's task. Newton finishes any solve that L-BFGS cannot prove to have converged."""
    rough = descend(task)

    def finish() -> Estimate:
        exact = newton(task._replace(start=rough.theta))
        return eqx.tree_at(lambda estimate: estimate.steps, exact, exact.steps + rough.steps)

    return when(jnp.logical_not(rough.converged), finish, rough)
