"""`gb.fit`: the solver, on the user's own data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from glbjax import validation
from glbjax._backend.compiling import program
from glbjax._backend.tracing import afresh, current, numerics, on_host, solving_to
from glbjax.errors import InputError
from glbjax.families.base import Family, checked_family, revision
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.solve import Estimate, solve, solver_name
from glbjax.validation import is_traced


@program
def compiled_solve(family: Family, rows: Rows, start: Any, keywords: dict[str, Any], solver: str) -> Estimate:
    return solve(family, rows, start, solver=solver, **keywords)


def checked_data(family: Family, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Features and rewards as float64 arrays that match each other and the family."""
    x = validation.array("x", x, ("row", "column"), empty=True)
    y = validation.array("y", y, ("row",), empty=True)
    _check_shapes(x, y)
    family.check_rewards("y", y)
    return x, y


def _check_shapes(x: Any, y: Any) -> None:
    if x.ndim != 2 or y.shape != x.shape[:1]:
        raise InputError(f"x must have one row for each entry of y, got shapes {x.shape} and {y.shape}")


def padded_rows(x: np.ndarray, y: np.ndarray) -> Rows:
    """The data with empty rows added, so that sets of a similar size share compiled code."""
    grain = max(256, 2 ** (len(y).bit_length() - 2))
    extra = -len(y) % grain if len(y) else grain
    features: Any = np.pad(x.T, ((0, 0), (0, extra)))
    count: Any = np.pad(np.ones(len(y)), (0, extra))
    total: Any = np.pad(y, (0, extra))
    return Rows(features, count, total)


def fit(
    family: Family,
    x: Any,
    y: Any,
    *,
    ridge: float = 0.0,
    norm_bound: float | None = None,
    shift: Any = None,
    start: Any = None,
    solver: str = "auto",
) -> Estimate:
    """Fits a generalized linear model with the canonical link.

    Minimises Σ (psi(x·theta) - y·x·theta)/g + ridge·‖theta‖²/2 - shift·theta, over ‖theta‖ <= norm_bound if given. The
    work is done in float64 and the result holds NumPy values. Under `jit` or `vmap` it is done in the caller's
    precision instead, and only shapes are checked.

    Args:
        family: The reward family.
        x: Features, of shape (rows, dim), in any units. No intercept is added.
        y: Rewards, of shape (rows,).
        ridge: The weight of the penalty.
        norm_bound: The radius of the ball to search.
        shift: A linear perturbation, of shape (dim,).
        start: A warm start, of shape (dim,).
        solver: "newton", "lbfgs", or "auto" to choose by dimension.

    Returns:
        An estimate. Its `theta` has shape (dim,), `converged` says whether that is the minimiser, and `reason` says why
        the solve stopped.
    """
    family = checked_family(family)
    if is_traced((family, x, y, ridge, norm_bound, shift, start)):
        x = jnp.asarray(x, float)
        y = jnp.asarray(y, float)
        _check_shapes(x, y)
        with numerics(current()), solving_to(None):
            rows = Rows(x.T, jnp.ones_like(y), y)
            return solve(family, rows, start, ridge=ridge, norm_bound=norm_bound, shift=shift, solver=solver)

    x, y = checked_data(family, x, y)
    dim = x.shape[1]
    ridge = validation.real("ridge", ridge, minimum=0)
    if norm_bound is not None:
        norm_bound = validation.real("norm_bound", norm_bound, minimum=0, strict=True)
    shift = _vector("shift", shift, dim)
    start = _vector("start", start, dim)
    solver = solver_name(solver, dim)

    basis = None
    if solver == "newton" or ridge == 0:
        x, basis = _rotated(x)
        shift = shift @ basis
        start = start @ basis
    rows = padded_rows(x, y)
    keywords = {"ridge": ridge, "norm_bound": norm_bound, "shift": shift}
    with on_host(), afresh(revision(family)):
        found = jax.device_get(compiled_solve(family, rows, start, keywords, solver=solver))
    theta = found.theta if basis is None else basis @ found.theta
    return Estimate(theta=theta, status=int(found.status), steps=int(found.steps))


def _vector(name: str, value: Any, dim: int) -> np.ndarray:
    """An optional argument as an array of shape (dim,); zeros if it was not given."""
    if value is None:
        return np.zeros(dim)
    vector = validation.array(name, value, ("entry",))
    if len(vector) != dim:
        raise InputError(f"{name} has {len(vector)} entries, but x has {dim} columns")
    return vector


def _rotated(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """x in an orthonormal basis that makes its columns orthogonal, and that basis.

    A rotation leaves the ridge and the ball alone, and Cholesky does not mind the scales of the columns. So a year
    beside an intercept costs no accuracy, and a collinear direction becomes a column of exact zeros.
    """
    basis = np.eye(x.shape[1])
    if len(x):
        basis = np.linalg.svd(np.linalg.qr(x, mode="r")).Vh.T
    rotated = x @ basis
    rank = validation.rank(x)
    sizes = np.linalg.norm(rotated, axis=0)
    if 0 < rank < len(sizes) and sizes[rank:].max() > 1e-5 * sizes[:rank].min():
        return x, np.eye(len(sizes))  # the rounding of huge collinear columns would pass for a small one
    rotated[:, rank:] = 0
    return rotated, basis
