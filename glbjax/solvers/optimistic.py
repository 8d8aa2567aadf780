"""The optimistic solve: the greatest x·theta over {‖theta‖ <= S : loss(theta) - loss(center) <= threshold}.

Each seed works on one arm at a time, by an interior-point method. Every iterate gives a point of the set and an
ellipsoid around it, and so a lower and an upper bound on the index of every arm. The bounds decide which arm to work
on next and when to stop, so the answer does not rest on the iteration having converged.

Where a summary stands in for the rows, the bounds allow for its errors. A seed reads its rows once the summary has
told all that it can about every arm that is still open.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array

from glbjax._backend.batching import over_seeds, seed_count, until_all_done, where
from glbjax._backend.tracing import tolerance
from glbjax.families.base import Family
from glbjax.solvers.geometry import Geometry, first_bounds
from glbjax.solvers.interior import BALL, LOSS, Iterate, direction, localise
from glbjax.solvers.kernels.linalg import PerArm, Scalars, Vectors, dot, norm, once, seeds_last
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.likelihood import damped_length
from glbjax.solvers.objective import Loss, Penalised
from glbjax.solvers.solve import Estimate, Status
from glbjax.solvers.summary import Summary

ITERATION_LIMIT = 100
"""The most iterations that one arm is given."""

_PATIENCE = 25
"""After this many iterations an arm starts again, cautiously."""

_SUMMARY_LIMIT = 20
"""The most iterations that one arm is given on a summary."""

_ROUGH = 10.0
"""An arm is put aside at this many times its final gap, since the others may settle the matter."""

_SPARING = 16.0
"""A summary's bounds on an arm will do at this many times its final gap, if that is within half the tolerance."""

_LOST = 100.0
"""An iterate is far outside the set once its loss exceeds the centre's by this many thresholds."""

SCORE_ROUNDING = 170
"""The least gap that the bounds can be closed to, in the machine's epsilon times the size of the scores."""

_OF_MOVE = 0.01
"""An arm whose score cannot rise at all is taken to rise by this share of how far theta moves the others'."""


class Region(NamedTuple):
    """One seed's set. `center`, of shape (dim,), must minimise the loss over the ball."""

    family: Family
    rows: Rows
    center: Array
    threshold: Array
    norm_bound: Array
    ridge: Array | None = None
    """If given, the loss includes ridge·‖theta‖²/2."""
    summary: Summary | None = None


class Contest(Protocol):
    """A pytree that knows how one seed's action is chosen from the indices of several arms."""

    def matters(self, lower: Array, upper: Array) -> Array:
        """Which arms' indices could still change the choice, given these bounds. All have the shape (arms,)."""


def loss_of(region: Region, seeds: int) -> Loss:
    """The loss that defines a block of regions. `seeds` is the block size."""
    if region.ridge is None:
        return Loss(region.family, region.rows, region.summary, 0.0, seeds)
    return Penalised(region.family, region.rows, region.summary, region.ridge, seeds)


class Indices(NamedTuple):
    """What the solve found for one seed. An arm's index is the greatest x·theta over the set."""

    lower: Array
    """A lower bound on each arm's index, of shape (arms,)."""
    upper: Array
    """An upper bound on each arm's index, of shape (arms,)."""
    contenders: Array
    """Whether each arm may be the best, of shape (arms,)."""
    estimate: Estimate
    """The point of the set that has the greatest lower bound, with the solve's status."""


class _State(NamedTuple):
    """The state of a block's searches. `failed`, `arm`, `age` and `steps` have shape (seeds,)."""

    lower: PerArm
    upper: PerArm
    done: Array
    """Arms that need no more work: solved, or given up on. It has shape (arms, seeds)."""
    blurred: Array
    """Arms that wait for the others: solved roughly, or as far as the summary allows. It has shape (arms, seeds)."""
    failed: Array
    """Whether the input was unusable, or an arm was given up on."""
    best: Vectors
    """The point of the set that has the greatest lower bound."""
    arm: Array
    """The number of the arm being worked on; -1 at first."""
    age: Array
    """The iterations spent on that arm."""
    point: Iterate
    """The iterate for that arm."""
    steps: Array
    """The iterations spent on all arms."""


class _Search:
    """The search over the arms, for a block of regions.

    With `only_best` it drops the arms that cannot be the best, and with a contest those that no longer matter.
    """

    def __init__(self, region: Region, arms: Array, only_best: bool, contest: Contest | None) -> None:
        block_size = seed_count((region, arms, contest))
        self.only_best = only_best
        self.contest = jax.tree.map(lambda leaf: seeds_last(leaf, seeds=block_size)[0], contest)
        self.loss = loss_of(region, block_size)
        arms, center, threshold, bound = seeds_last(
            arms, region.center, region.threshold, region.norm_bound, seeds=block_size
        )
        self.arm_norms = norm(arms)
        self.longest_arm = self.arm_norms.max(axis=0)
        self.largest_features = jnp.abs(arms).max(axis=0)
        self.arm_numbers = jnp.arange(len(arms), dtype=jnp.int32)[:, None]
        self.geometry = Geometry(self.loss, arms, center, threshold, bound)
        self.center_scores = self.geometry.scores(center)
        self.center_size = self._score_size(center)
        self.first_bounds = first_bounds(self.geometry)

    def first(self) -> _State:
        """The state before any iteration, with the bounds that the centre alone gives."""
        geometry = self.geometry
        no_move = jnp.zeros_like(geometry.center)
        zeros = jnp.zeros(geometry.bound.shape, jnp.int32)
        upper = jnp.fmin(self.first_bounds.upper, geometry.bound * self.arm_norms)
        checksum = geometry.hessian.sum(axis=(0, 1)) + geometry.gradient.sum(axis=0) + self.arm_norms.sum(axis=0)
        broken = ~jnp.isfinite(checksum)
        broken |= ~(jnp.isfinite(geometry.threshold) & (geometry.threshold > 0))
        slack, dual = jnp.ones((2, 2, len(zeros)), no_move.dtype)
        done = broken | (self.arm_norms == 0)
        return _State(
            lower=self.center_scores,
            upper=upper,
            done=done,
            blurred=jnp.zeros_like(done),
            failed=broken,
            best=geometry.center,
            arm=zeros - 1,
            age=zeros,
            point=Iterate(no_move, slack, dual),
            steps=zeros,
        )

    def contenders(self, state: _State) -> Array:
        """The arms that the bounds do not rule out, as (arms, seeds). Equal arms must stay in despite rounding."""
        top = state.lower.max(axis=0)
        return state.upper >= top - self._rounding(state.best) / 4

    def open_arms(self, state: _State) -> Array:
        """The arms that still need work, as (arms, seeds)."""
        if self.contest is not None:
            matters = jax.vmap(type(self.contest).matters, in_axes=-1, out_axes=-1)
            return ~state.done & matters(self.contest, state.lower, state.upper)
        if not self.only_best:
            return ~state.done
        contenders = self.contenders(state)
        return contenders & ~state.done & (contenders.sum(axis=0) > 1)

    def is_working(self, state: _State) -> Array:
        return once(self.open_arms(state).any(axis=0), self.geometry.arms)

    def iterate(self, state: _State) -> _State:
        """One interior-point step on each seed's arm, and the bounds that it gives on all the arms."""
        geometry = self.geometry

        # Choose the arm. x is its direction.
        open_arms = self.open_arms(state)
        working = self.is_working(state)
        fresh = open_arms & ~state.blurred
        exact = ~fresh.any(axis=0)
        arm, stay = once(self._next_arm(state, jnp.where(exact, open_arms, fresh)), geometry.arms)
        current = self.arm_numbers == arm
        x = jnp.where(current[:, None], geometry.arms, 0).sum(axis=0)
        arm_norm = norm(x)
        x = x / arm_norm
        stuck = stay & (state.age == _PATIENCE)
        start = self.first_bounds.start(current, cautious=stuck)
        point = where(stay & ~stuck, state.point, start)
        age = jnp.where(stay, state.age, 0) + 1

        # Expand the constraints at the iterate. `normal` and `room` belong to their sum, weighted by the duals.
        theta = geometry.center + point.move
        excess, gradient, hessian, errors = geometry.expansion(point.move, working, exact)
        doubt = geometry.doubt(point.move, errors)
        local = localise(excess, gradient, hessian, theta, geometry.bound, point.dual)
        normal = point.dual[LOSS] * local.loss_normal + point.dual[BALL] * local.ball_normal
        residual = local.hessian.factor.forward(x) - normal
        room = point.dual[LOSS] * doubt.room - dot(point.dual, local.values)
        flatness = geometry.flatness(point.move) * doubt.flatness

        # Tighten the bounds.
        member = geometry.member(point.move, excess + doubt.excess)
        scores = geometry.scores(member)
        lower = once(jnp.fmax(state.lower, scores), geometry.arms)
        bounds = geometry.upper_bounds(point.move, local.hessian, normal, room, flatness)
        # For the current arm, the same bound in a form that does not cancel.
        own = dot(x, theta) + room + flatness * dot(residual, residual) / 2
        own = arm_norm * (own + local.hessian.unexplained(residual) * (geometry.bound + norm(theta)))
        cap = jnp.where(doubt.room > 0, jnp.inf, geometry.cap_bounds(point.move, excess, gradient))
        own, cap, gap, sparing_gap = once((own, cap, *self._gaps(lower, member)), geometry.arms)
        bounds = jnp.where(current, jnp.fmin(own, bounds), bounds)
        upper = once(jnp.fmin(state.upper, jnp.fmin(bounds, cap)), geometry.arms)
        solved = once(upper - lower <= gap, geometry.arms)
        given_up = current & ~solved & (age >= ITERATION_LIMIT)
        done = state.done | solved | given_up
        failed = state.failed | given_up.any(axis=0)
        best = jnp.where(scores.max(axis=0) > state.lower.max(axis=0), member, state.best)
        blurred = state.blurred
        if errors is not None:
            blur = arm_norm * (point.dual[LOSS] * doubt.room + jnp.abs(dot(x, point.move)) * doubt.excess)
            rough = jnp.where(self.only_best & ~exact, _ROUGH * gap, -jnp.inf)
            blur = jnp.where(age >= _SUMMARY_LIMIT, jnp.inf, 2 * blur)
            enough = once(jnp.where(doubt.room > 0, blur, rough), geometry.arms)
            finished = once(current & (upper - lower <= enough), geometry.arms)
            blurred |= finished
            done |= once(finished & (doubt.room > 0) & (upper - lower <= sparing_gap), geometry.arms)
            arm = jnp.where(finished.any(axis=0), -1, arm)  # on the rows, this arm starts afresh

        # Take the step.
        change, length = direction(local, point, residual)
        return _State(
            lower=lower,
            upper=upper,
            done=done,
            blurred=blurred,
            failed=failed,
            best=best,
            arm=arm,
            age=age,
            point=self._advance(point, excess, change, length, working),
            steps=state.steps + 1,
        )

    def _score_size(self, theta: Vectors) -> Scalars:
        """A bound on |x·theta| over the arms. The second is the tighter where the features have different scales."""
        return jnp.minimum(self.longest_arm * norm(theta), dot(self.largest_features, jnp.abs(theta)))

    def _rounding(self, theta: Vectors) -> Scalars:
        """The least distance that two bounds can be told apart by."""
        size = jnp.maximum(self._score_size(theta), self.center_size)
        return SCORE_ROUNDING * float(jnp.finfo(theta.dtype).eps) * size

    def _gaps(self, lower: PerArm, theta: Vectors) -> tuple[PerArm, PerArm]:
        """The distance between its bounds at which each arm is solved, and at which it is not worth reading the rows.

        Each is a share of how far the set lets the arm's score rise. The first share is the tolerance's square, since
        all the arms that are left within it are taken to be tied.
        """
        asked = tolerance(theta.dtype)
        share = max(asked**2, asked / 1000)
        rise = lower - self.center_scores + _OF_MOVE * self._score_size(theta - self.geometry.center)
        return jnp.maximum(share * rise, self._rounding(theta)), min(_SPARING * share, asked / 2) * rise

    def _next_arm(self, state: _State, open_arms: Array) -> tuple[Array, Array]:
        """The number of each seed's arm for this iteration, and whether it stays the same."""
        # An arm is kept until it is solved or ruled out. The next is the one with the most to gain.
        stay = (open_arms & (self.arm_numbers == state.arm)).any(axis=0)
        promise = jnp.where(open_arms, jnp.fmin(state.upper, self.first_bounds.guess), -jnp.inf)
        most_promising = jnp.where(promise == promise.max(axis=0), self.arm_numbers, 0).max(axis=0)
        return jnp.where(stay, state.arm, most_promising), stay

    def _advance(self, point: Iterate, excess: Scalars, change: Iterate, length: Scalars, wanted: Array) -> Iterate:
        """point + length·change, damped where the loss's curvature would change much along the way."""
        theta = self.geometry.center + point.move
        reach = length * self.loss.reach(theta, change.move, wanted, enough=1 / length, felt=True)
        length = length * damped_length(reach)
        move = point.move + length * change.move
        slack = point.slack + length * change.slack
        dual = point.dual + length * change.dual
        # Far outside the set, as where a Poisson mean has exploded, Newton only crawls back. Halve the move instead.
        lost = ~(excess <= _LOST) | ~jnp.isfinite(move.sum(axis=0) + dot(slack, dual))
        return where(lost, point._replace(move=point.move / 2), Iterate(move, slack, dual))


def _solve(region: Region, arms: Array, *, only_best: bool, contest: Contest | None = None) -> Indices:
    search = _Search(region, arms, only_best, contest)
    state = until_all_done(search.is_working, search.iterate, search.first())
    status = jnp.where(state.failed, Status.ITERATION_LIMIT, Status.CONVERGED).astype(jnp.int32)
    estimate = Estimate(theta=state.best.T, status=status, steps=state.steps, counted=jnp.zeros_like(state.failed))
    return Indices(state.lower.T, state.upper.T, search.contenders(state).T, estimate)


@over_seeds
def best_indices(region: Region, arms: Array) -> Indices:
    """Bounds on the indices of one seed's arms, of shape (arms, dim), that are tight enough to name the best.

    It stops once one contender is left, or all that are left are solved.
    """
    return _solve(region, arms, only_best=True)


@over_seeds
def all_indices(region: Region, arms: Array, contest: Contest | None = None) -> Indices:
    """The indices of one seed's arms, of shape (arms, dim). Every arm is solved, unless it ceases to matter."""
    return _solve(region, arms, only_best=False, contest=contest)
