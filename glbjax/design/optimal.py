"""The G-optimal design: Frank-Wolfe with away steps, then Carathéodory's reduction of the support."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from glbjax import validation
from glbjax._backend.compiling import program
from glbjax.errors import InputError
from glbjax.validation import is_traced

TOLERANCE = 0.01
_ITERATION_LIMIT = 100_000
_PASS_LIMIT = 4

Arms = Float[Array, "arms dim"]
Weights = Float[Array, " arms"]


def g_optimal(arms: Any, *, tolerance: float = TOLERANCE) -> Any:
    """Weights on the arms that minimise the largest x·V⁻¹x, where V = Σ weight·x xᵀ.

    With r the dimension of the arms' span, the largest x·V⁻¹x is at most r·(1 + tolerance), where r is the least
    possible (Kiefer and Wolfowitz), and at most r(r + 1)/2 weights are positive.

    Args:
        arms: Features, of shape (arms, dim).
        tolerance: The relative slack in that bound.

    Returns:
        Weights that sum to 1, as a float64 NumPy array. Under `jit` or `vmap` they are a JAX array in the caller's
        precision, and NaN if the solve failed.
    """
    tolerance = validation.real("tolerance", tolerance, minimum=0, strict=True)
    if is_traced(arms):
        if jnp.ndim(arms) != 2:
            raise InputError(f"arms must have 2 dimensions, (arm, feature), got shape {jnp.shape(arms)}")
        weights, converged = solve_design(jnp.asarray(arms, float), tolerance)
        return jnp.where(converged, weights, jnp.nan)
    arms = validation.array("arms", arms, ("arm", "feature"))
    with jax.enable_x64(True), jax.core.eval_context():
        weights, converged = jax.device_get(_compiled_design(arms, tolerance))
    if not converged:
        raise InputError(f"the design did not reach tolerance={tolerance:g}; ask for a larger one")
    return np.array(weights)


@jax.jit
def solve_design(arms: Arms, tolerance: ArrayLike) -> tuple[Weights, Array]:
    """The weights, and whether they meet the tolerance and the bound on the support."""
    with jax.default_matmul_precision("highest"):
        # Designs are often not unique. A canonical order makes the choice among them independent of the user's.
        order = jnp.lexsort(arms.T)
        points, live = _whitened(arms[order])
        rank = live.sum()
        largest_support = jnp.maximum(rank * (rank + 1) // 2, 1)

        def good(weights: Weights) -> Array:
            tight = _widths(points, live, weights).max() <= rank * (1 + tolerance)
            return tight & ((weights > 0).sum() <= largest_support)

        def improve(carry: tuple[Array, Weights, Array]) -> tuple[Array, Weights, Array]:
            # Half the tolerance leaves room for rounding in the reduction; a second pass is seldom needed.
            weights = _reduce_support(points, _frank_wolfe(points, live, carry[1], tolerance / 2), largest_support)
            return carry[0] + 1, weights, good(weights)

        start = (jnp.zeros((), jnp.int32), _spanning_start(points, rank), jnp.zeros((), bool))
        _, weights, converged = lax.while_loop(lambda carry: ~carry[2] & (carry[0] < _PASS_LIMIT), improve, start)
        return jnp.zeros_like(weights).at[order].set(weights), converged & jnp.isfinite(arms).all()


_compiled_design = program(solve_design)


def _whitened(arms: Arms) -> tuple[Arms, Array]:
    """The arms in orthonormal coordinates of their span, which have the same design, and which columns are in use."""
    scale = jnp.abs(arms).max(axis=0)
    scaled = jnp.nan_to_num(arms / jnp.where(scale > 0, scale, 1))
    left, singular, _ = jnp.linalg.svd(scaled, full_matrices=False)
    live = singular > singular[0] * jnp.finfo(arms.dtype).eps * 8 * np.sqrt(max(arms.shape))
    return jnp.where(live, left, 0), live


def _spanning_start(points: Arms, rank: Array) -> Weights:
    """Equal weights on `rank` independent arms, each the farthest from the span of those before it."""

    def pick(_: Array, carry: tuple[Arms, Weights]) -> tuple[Arms, Weights]:
        rest, chosen = carry
        lengths = (rest**2).sum(axis=1)
        far = lengths.argmax()
        return rest - jnp.outer(rest @ rest[far], rest[far]) / lengths[far], chosen.at[far].set(1)

    _, chosen = lax.fori_loop(0, jnp.maximum(rank, 1), pick, (points, jnp.zeros(len(points), points.dtype)))
    return chosen / chosen.sum()


def _widths(points: Arms, live: Array, weights: Weights) -> Weights:
    """x·V⁻¹x for each arm."""
    gram = (points.T * weights) @ points + jnp.diag(~live)
    return ((points @ jnp.linalg.inv(gram)) * points).sum(axis=1)


def _frank_wolfe(points: Arms, live: Array, weights: Weights, tolerance: ArrayLike) -> Weights:
    """Raises log det V by moving weight to the widest arm, or away from the narrowest of the support."""
    rank = live.sum()

    def unfinished(carry: tuple[Array, Weights, Weights]) -> Array:
        return (carry[2].max() > rank * (1 + tolerance)) & (carry[0] < _ITERATION_LIMIT)

    def step(carry: tuple[Array, Weights, Weights]) -> tuple[Array, Weights, Weights]:
        iteration, weights, widths = carry
        widest, narrowest = widths.argmax(), jnp.where(weights > 0, widths, jnp.inf).argmin()
        away = rank - widths[narrowest] > widths[widest] - rank
        arm = jnp.where(away, narrowest, widest)
        # The exact line search, which an away step cuts short where the arm's weight reaches zero.
        length = jnp.where(widths[arm] > 1, (widths[arm] / rank - 1) / (widths[arm] - 1), -jnp.inf)
        emptying = -weights[arm] / (1 - weights[arm])
        dropped = away & (length <= emptying)
        length = jnp.where(dropped, emptying, length)
        weights = (1 - length) * weights
        weights = weights.at[arm].set(jnp.where(dropped, 0, jnp.maximum(weights[arm] + length, 0)))
        weights = weights / weights.sum()
        return iteration + 1, weights, _widths(points, live, weights)

    return lax.while_loop(unfinished, step, (jnp.zeros((), jnp.int32), weights, _widths(points, live, weights)))[1]


def _reduce_support(points: Arms, weights: Weights, largest_support: Array) -> Weights:
    """Drops arms without shrinking V. Past `largest_support` arms, their matrices x xᵀ are linearly dependent."""
    n_arms, dim = points.shape
    slots = min(dim * (dim + 1) // 2 + 1, n_arms)
    used = jnp.arange(slots) <= largest_support

    def drop_one(carry: tuple[Array, Weights]) -> tuple[Array, Weights]:
        held, arms = lax.top_k(carry[1], slots)
        kernel = jnp.where(used[:, None] & used, (points[arms] @ points[arms].T) ** 2, 0)
        kernel = kernel + jnp.diag(~used) * (1 + jnp.trace(kernel))
        null = jnp.where(used, jnp.linalg.eigh(kernel)[1][:, 0], 0)
        # With this sign the total weight does not rise, so normalising can only enlarge V.
        null = jnp.where(null.sum() >= 0, null, -null)
        ratios = jnp.where(null > 0, held / null, jnp.inf)
        moved = jnp.maximum(held - ratios.min() * null, 0).at[ratios.argmin()].set(0)
        weights = carry[1].at[arms].set(moved)
        return carry[0] + 1, weights / weights.sum()

    def too_many(carry: tuple[Array, Weights]) -> Array:
        return ((carry[1] > 0).sum() > largest_support) & (carry[0] < n_arms)

    return lax.while_loop(too_many, drop_one, (jnp.zeros((), jnp.int32), weights))[1]
