"""The interface that both solvers stand behind."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from glbjax import validation
from glbjax._backend.batching import over_seeds, seed_count
from glbjax._backend.precision import tolerance
from glbjax.families.base import Family
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.kernels.linalg import add_diagonal
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.lbfgs import lbfgs
from glbjax.solvers.loss import Loss
from glbjax.solvers.newton import newton
from glbjax.solvers.objective import Task
from glbjax.solvers.summary import Summary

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
    theta = jnp.broadcast_to(theta.T, (theta.shape[1], block_size))
    loss = Loss(family, rows, summary, ridge, block_size)
    return add_diagonal(loss.hessian(theta, tolerance(theta.dtype)), ridge).transpose(2, 0, 1)
