"""G-optimal designs and their rounding to whole pulls. Both also run under `jit` and `vmap`.

The design is found by Frank-Wolfe with away steps, and its support is reduced as in Carathéodory's theorem. The
rounding is Pukelsheim's.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from glbjax import validation
from glbjax._backend.batching import repeat_while
from glbjax._backend.compiling import program
from glbjax._backend.tracing import on_host
from glbjax.errors import InputError
from glbjax.validation import is_traced

__all__ = ["allocate", "g_optimal"]

TOLERANCE = 0.01
_ITERATION_LIMIT = 100_000
_PASS_LIMIT = 4

Arms = Float[Array, "arms dim"]
Weights = Float[Array, " arms"]
Widths = Float[Array, " arms"]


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
    with on_host():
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
            sparse = (weights > 0).sum() <= largest_support
            return tight & sparse

        def improve(_: Array, state: tuple[Weights, Array]) -> tuple[Weights, Array]:
            # Half the tolerance leaves room for rounding in the reduction; a second pass is seldom needed.
            weights = _frank_wolfe(points, live, state[0], tolerance / 2)
            weights = _reduce_support(points, weights, largest_support)
            return weights, ~good(weights)

        first = (_spanning_start(points, rank), jnp.ones((), bool))
        _, (weights, is_poor) = repeat_while(lambda state: state[1], improve, first, _PASS_LIMIT)
        return jnp.zeros_like(weights).at[order].set(weights), ~is_poor & jnp.isfinite(arms).all()


_compiled_design = program(solve_design)


def _whitened(arms: Arms) -> tuple[Arms, Array]:
    """The arms in orthonormal coordinates of their span, which have the same design, and which columns are in use."""
    scale = jnp.abs(arms).max(axis=0)
    scaled = jnp.nan_to_num(arms / jnp.where(scale > 0, scale, 1))
    # A GPU's SVD of the arms themselves would build a matrix with a row and a column for each arm.
    basis, triangle = jnp.linalg.qr(scaled)
    turn, singular, _ = jnp.linalg.svd(triangle, full_matrices=False)
    left = basis @ turn
    live = singular > singular[0] * jnp.finfo(arms.dtype).eps * 8 * np.sqrt(max(arms.shape))
    return jnp.where(live, left, 0), live


def _spanning_start(points: Arms, rank: Array) -> Weights:
    """Equal weights on `rank` independent arms, each the farthest from the span of those before it."""

    def pick(_: Array, state: tuple[Arms, Weights]) -> tuple[Arms, Weights]:
        rest, chosen = state  # `rest` is the part of each arm that is orthogonal to those chosen
        squares = (rest**2).sum(axis=1)
        farthest = squares.argmax()
        projections = jnp.outer(rest @ rest[farthest], rest[farthest]) / squares[farthest]
        return rest - projections, chosen.at[farthest].set(1)

    _, chosen = lax.fori_loop(0, jnp.maximum(rank, 1), pick, (points, jnp.zeros(len(points), points.dtype)))
    return chosen / chosen.sum()


def _widths(points: Arms, live: Array, weights: Weights) -> Widths:
    """x·V⁻¹x for each arm."""
    gram = (points.T * weights) @ points + jnp.diag(~live)
    return ((points @ jnp.linalg.inv(gram)) * points).sum(axis=1)


def _frank_wolfe(points: Arms, live: Array, weights: Weights, tolerance: ArrayLike) -> Weights:
    """Raises log det V by moving weight to the widest arm, or away from the narrowest of the support."""
    rank = live.sum()

    def is_too_wide(state: tuple[Weights, Widths]) -> Array:
        return state[1].max() > rank * (1 + tolerance)

    def step(_: Array, state: tuple[Weights, Widths]) -> tuple[Weights, Widths]:
        weights, widths = state
        widest = widths.argmax()
        narrowest = jnp.where(weights > 0, widths, jnp.inf).argmin()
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
        return weights, _widths(points, live, weights)

    _, (weights, _) = repeat_while(is_too_wide, step, (weights, _widths(points, live, weights)), _ITERATION_LIMIT)
    return weights


def _reduce_support(points: Arms, weights: Weights, largest_support: Array) -> Weights:
    """Drops arms without shrinking V. Past `largest_support` arms, their matrices x xᵀ are linearly dependent."""
    n_arms, dim = points.shape
    slots = min(dim * (dim + 1) // 2 + 1, n_arms)
    used = jnp.arange(slots) <= largest_support

    def drop_one(_: Array, weights: Weights) -> Weights:
        # Find a change in the heaviest arms' weights that leaves V as it is.
        held, arms = lax.top_k(weights, slots)
        kernel = jnp.where(used[:, None] & used, (points[arms] @ points[arms].T) ** 2, 0)
        kernel = kernel + jnp.diag(~used) * (1 + jnp.trace(kernel))
        null = jnp.where(used, jnp.linalg.eigh(kernel).eigenvectors[:, 0], 0)
        # With this sign the total weight does not rise, so normalising can only enlarge V.
        null = jnp.where(null.sum() >= 0, null, -null)
        # Follow it until one weight reaches zero.
        ratios = jnp.where(null > 0, held / null, jnp.inf)
        moved = jnp.maximum(held - ratios.min() * null, 0)
        moved = moved.at[ratios.argmin()].set(0)
        weights = weights.at[arms].set(moved)
        return weights / weights.sum()

    return repeat_while(lambda weights: (weights > 0).sum() > largest_support, drop_one, weights, n_arms)[1]


def allocate(weights: Any, n: Any) -> Any:
    """Splits `n` pulls among the arms of positive weight.

    With p such arms and n >= p, arm i gets at least (n - p + 1)·weights[i] pulls. So the widths exceed the design's
    by at most a factor 1 + eps once n >= (p - 1)(1 + eps)/eps. With n < p the pulls may not span the arms.

    Args:
        weights: Non-negative weights, of shape (arms,). They are scaled to sum to 1.
        n: The number of pulls.

    Returns:
        Counts that sum to `n`, as a NumPy array. Under `jit` or `vmap` they are a JAX array, and all zero if the
        weights are NaN.
    """
    if is_traced((weights, n)):
        return round_design(jnp.asarray(weights, float), n)
    weights = validation.array("weights", weights, ("arm",))
    if weights.min() < 0 or weights.max() == 0:
        raise InputError(f"weights must be non-negative and not all zero, but the least is {weights.min():g}")
    n = validation.integer("n", n, minimum=0)
    with on_host():
        return np.array(_compiled_rounding(weights, n))


@jax.jit
def round_design(weights: Float[Array, " arms"], n: ArrayLike) -> Int[Array, " arms"]:
    """`allocate` without its checks: the pulls of each arm, which sum to `n`."""
    weights = weights / weights.sum()
    total = jnp.maximum(jnp.asarray(n, int), 0)
    support = weights > 0
    rounded_up = jnp.ceil((total - support.sum() / 2) * weights)
    counts = jnp.where(support, jnp.maximum(rounded_up, 0), 0).astype(int)

    def unfinished(counts: Array) -> Array:
        return (counts.sum() != total) & support.any()

    def adjust(counts: Array) -> Array:
        """Adds one pull if there are too few, and otherwise removes one."""
        short = counts.sum() < total
        need = jnp.where(support, counts / weights, jnp.inf)
        spare = jnp.where(counts > 0, (counts - 1) / weights, -jnp.inf)
        # Among ties the heaviest arm is raised and the lightest lowered.
        raised = jnp.where(need == need.min(), weights, -jnp.inf).argmax()
        lowered = jnp.where(spare == spare.max(), weights, jnp.inf).argmin()
        return counts.at[jnp.where(short, raised, lowered)].add(jnp.where(short, 1, -1))

    return lax.while_loop(unfinished, adjust, counts)


_compiled_rounding = program(round_design)
