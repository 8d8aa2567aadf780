"""The optimistic solve: the greatest x·theta over {‖theta‖ <= S : loss(theta) - loss(center) <= threshold}.

Each seed works on one arm at a time, by an interior-point method. Every iterate gives a point of the set and an
ellipsoid around it, and so a lower and an upper bound on the index of every arm. The bounds decide which arm to work
on next and when to stop, so the answer does not rest on the iteration having converged.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float

from glbjax._backend.barriers import settled
from glbjax._backend.batching import over_seeds, seed_count
from glbjax.families.base import Family
from glbjax.solvers.ball import distance_to_sphere
from glbjax.solvers.estimate import Estimate, Status
from glbjax.solvers.interior import Iterate, Metric, direction, localise
from glbjax.solvers.kernels.linalg import Scalars, Vectors, dot, seeds_last
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.likelihood import Likelihood, Penalised

ITERATION_LIMIT = 100
"""For each arm."""

_FIRST_SLACK = 0.3
_LOST = 100.0

PerArm = Float[Array, "arms seeds"]


class Region(NamedTuple):
    """One seed's set. `center` must minimise the loss over the ball."""

    family: Family
    rows: Rows
    center: Array
    threshold: Array
    norm_bound: Array
    ridge: Array | None = None
    """If given, the loss includes ridge·‖theta‖²/2."""


def loss_of(region: Region, seeds: int) -> Likelihood:
    if region.ridge is None:
        return Likelihood(region.family, region.rows, seeds)
    return Penalised(region.family, region.rows, seeds, region.ridge)


class Indices(NamedTuple):
    """Bounds on each arm's index, which arms may be the best, and the best point found, with the solve's status."""

    lower: Array
    upper: Array
    contenders: Array
    estimate: Estimate


def tolerance(dtype: jnp.dtype) -> float:
    """The gap between the bounds at which an arm is solved, as a share of the longest arm's norm times theta's."""
    return 2e-5 if jnp.finfo(dtype).bits <= 32 else 1e-8


class _State(NamedTuple):
    lower: PerArm
    upper: PerArm
    done: Array
    """Arms that need no more work: solved, or given up on."""
    failed: Array
    best: Vectors
    arm: Array
    age: Array
    point: Iterate
    steps: Array


def _norm(vectors: Array) -> Array:
    return jnp.sqrt((vectors**2).sum(axis=-2))


class _Search:
    """A block of regions and their arms, with the seeds on the last axis."""

    def __init__(self, region: Region, arms: Array, only_best: bool) -> None:
        seeds = seed_count((region, arms))
        self.likelihood, self.only_best = loss_of(region, seeds), only_best
        self.arms, self.center, self.threshold, self.bound, _ = seeds_last(arms, *region[2:5], jnp.zeros(seeds))
        self.eps, self.norms = jnp.finfo(self.center.dtype).eps, _norm(self.arms)
        self.numbers = jnp.arange(len(self.arms), dtype=jnp.int32)[:, None]
        self.tilt = region.family.self_concordance * self.likelihood.longest_row()
        self.gradient, self.hessian = (a / self.threshold for a in self.likelihood.derivatives(self.center))
        # The quadratic models of the loss and the ball, added, make one ellipsoid. It gives each arm's start.
        self.model = Metric.of(self.hessian, 1 / self.bound**2).factor
        self.spread = self._spread()

    def _scores(self, theta: Vectors) -> PerArm:
        return (self.arms * theta).sum(axis=1)

    def _inside(self, move: Vectors) -> Scalars:
        """The share of a move from the centre that stays in the ball."""
        return jnp.fmin(distance_to_sphere(self.center, move, self.bound * (1 + 4 * self.eps)), 1)

    def _spread(self) -> Scalars:
        """A bound on M·|x·(theta - center)| over the set and the data.

        With r for that quantity, self-concordance gives loss(theta) - loss(center) >= ‖theta - center‖²_H / (2 + r).
        The norm bound limits the move as well, and together they give a quadratic inequality for r.
        """
        identity = jnp.broadcast_to(jnp.eye(len(self.center))[..., None], self.hessian.shape)
        trace = self.tilt**2 * (jax.vmap(self.model.forward)(identity) ** 2).sum(axis=(0, 1))
        level = 1.01 + 0.01 / self.threshold  # room for a centre that is only nearly the minimiser
        linear, constant = trace * level, trace * (2 * level + (1 + _norm(self.center) / self.bound) ** 2)
        root = (linear + jnp.sqrt(linear**2 + 4 * constant)) / 2
        return jnp.fmin(root, self.tilt * (self.bound + _norm(self.center)))

    def _flatness(self, move: Vectors) -> Scalars:
        """Between center + move and any point of the set, the loss curves by at least 1/this of its Hessian there."""
        return 1 + (self.spread + self.tilt * _norm(move)) / 2

    def _ellipsoid(self, move: Vectors, metric: Metric, normal: Vectors, room: Scalars) -> PerArm:
        """Upper bounds from a weighted sum of the two constraints, which holds all over the set.

        At center + move that sum has the value -room, the Hessian `metric` and the whitened gradient `normal`.
        """
        theta, flat = self.center + move, self._flatness(move)
        white = jax.vmap(metric.factor.forward)(self.arms)
        radius = jnp.sqrt(2 * flat * room + flat**2 * dot(normal, normal)) * (1 + 8 * self.eps)
        bounds = self._scores(theta) + radius * _norm(white) - flat * (white * normal).sum(axis=1)
        # Damping is not real curvature. What it accounts for is bounded by the ball instead.
        leftover = jax.vmap(metric.unexplained)(white - (flat * _norm(white) / radius)[:, None] * normal)
        return bounds + leftover * (self.bound + _norm(theta))

    def _start(self, x: Vectors) -> Iterate:
        """The iterate that the quadratic model suggests for the unit vector x."""
        pole = self.bound * x - self.center
        pole_fits = dot(self.gradient, pole) + dot(pole, (self.hessian * pole).sum(axis=1)) / 2 <= 1
        white, normal = self.model.forward(x), self.model.forward(self.gradient + self.center / self.bound**2)
        room = 1 + (1 - dot(self.center, self.center) / self.bound**2) / 2
        dual = _norm(white) / jnp.sqrt(2 * room + dot(normal, normal))
        move = self.model.backward(white / dual - normal)
        move = jnp.where(pole_fits, pole, move)
        slack = jnp.full((2, len(dual)), _FIRST_SLACK, dual.dtype)
        return Iterate(move, slack, jnp.stack([dual, dual]))

    def first(self) -> _State:
        zero, zeros = jnp.zeros_like(self.center), jnp.zeros(self.bound.shape, jnp.int32)
        # Where the set is small the ball is best left out of the sum, which then takes its own factor.
        metric = Metric.of(self.hessian, 1e-2 / self.bound**2)
        normal = metric.factor.forward(self.gradient + 1e-2 * self.center / self.bound**2)
        room = 1 + 1e-2 * (1 - dot(self.center, self.center) / self.bound**2) / 2
        upper = jnp.fmin(self._ellipsoid(zero, metric, normal, room), self.bound * self.norms)
        broken = ~jnp.isfinite(self.hessian.sum(axis=(0, 1)) + self.gradient.sum(axis=0) + self.norms.sum(axis=0))
        broken |= ~(jnp.isfinite(self.threshold) & (self.threshold > 0))
        point = Iterate(zero, *jnp.ones((2, 2, len(zeros)), zero.dtype))
        done = broken | (self.norms == 0)
        return _State(self._scores(self.center), upper, done, broken, self.center, zeros - 1, zeros, point, zeros)

    def contenders(self, state: _State) -> Array:
        """The arms that the bounds do not rule out. Equal arms must stay in despite rounding."""
        top = state.lower.max(axis=0)
        return state.upper >= top - self._gap(state.best) / 4

    def _gap(self, theta: Vectors) -> Scalars:
        return tolerance(theta.dtype) * self.norms.max(axis=0) * jnp.maximum(_norm(theta), _norm(self.center))

    def open_arms(self, state: _State) -> Array:
        if not self.only_best:
            return ~state.done
        contenders = self.contenders(state)
        return contenders & ~state.done & (contenders.sum(axis=0) > 1)

    def iterate(self, state: _State) -> _State:
        open_arms = self.open_arms(state)
        # An arm is kept until it is solved or ruled out. The next is the one with the most to gain.
        stay = (open_arms & (self.numbers == state.arm)).any(axis=0)
        promise = jnp.where(open_arms, state.upper + state.lower, -jnp.inf)
        arm = jnp.where(stay, state.arm, jnp.where(promise == promise.max(axis=0), self.numbers, 0).max(axis=0))
        current = self.numbers == arm
        x = jnp.where(current[:, None], self.arms, 0).sum(axis=0)
        length = _norm(x)
        x = x / length
        point, age = optax.tree.where(stay, state.point, self._start(x)), jnp.where(stay, state.age, 0) + 1

        theta = self.center + point.move
        excess, gradient, hessian = (a / self.threshold for a in self.likelihood.expansion(self.center, point.move))
        local = localise(excess, gradient, hessian, theta, self.bound, point.dual)
        normal = point.dual[0] * local.normals[0] + point.dual[1] * local.normals[1]
        residual, room = local.metric.factor.forward(x) - normal, -dot(point.dual, local.values)

        # The loss is convex, so this point of the segment from the centre is in the set.
        member = self.center + point.move * jnp.minimum(1 / jnp.maximum(excess, 1), self._inside(point.move))
        scores = self._scores(member)
        lower = jnp.fmax(state.lower, scores)
        bounds = self._ellipsoid(point.move, local.metric, normal, room)
        # For the current arm, the same bound in a form that does not cancel.
        own = dot(x, theta) + room + self._flatness(point.move) * dot(residual, residual) / 2
        own = length * (own + local.metric.unexplained(residual) * (self.bound + _norm(theta)))
        upper = jnp.fmin(state.upper, jnp.where(current, jnp.fmin(own, bounds), bounds))
        solved = settled(upper - lower <= self._gap(member))
        given_up = current & ~solved & (age >= ITERATION_LIMIT)

        moved = _State(
            lower=lower,
            upper=upper,
            done=state.done | solved | given_up,
            failed=state.failed | given_up.any(axis=0),
            best=jnp.where(scores.max(axis=0) > state.lower.max(axis=0), member, state.best),
            arm=arm,
            age=age,
            point=self._advance(point, excess, *direction(local, point, residual)),
            steps=state.steps + 1,
        )
        # A finished seed is frozen, or its result would depend on how long its neighbours take.
        return optax.tree.where(open_arms.any(axis=0), moved, state)

    def _advance(self, point: Iterate, excess: Scalars, change: Iterate, length: Scalars) -> Iterate:
        reach = length * self.likelihood.felt_reach(self.center + point.move, change.move)
        length = length * jnp.where(reach <= 1, 1, jnp.log1p(reach) / reach)
        move, slack, dual = (old + length * new for old, new in zip(point, change, strict=True))
        # Far outside the set, as where a Poisson mean has exploded, Newton only crawls back. Halve the move instead.
        lost = ~(excess <= _LOST) | ~jnp.isfinite(move.sum(axis=0) + dot(slack, dual))
        return optax.tree.where(lost, point._replace(move=point.move / 2), Iterate(move, slack, dual))


def _solve(only_best: bool, region: Region, arms: Array) -> Indices:
    search = _Search(region, arms, only_best)
    state = lax.while_loop(lambda state: search.open_arms(state).any(), search.iterate, search.first())
    status = jnp.where(state.failed, Status.ITERATION_LIMIT, Status.CONVERGED).astype(jnp.int32)
    estimate = Estimate(theta=state.best.T, status=status, steps=state.steps, counted=jnp.zeros_like(state.failed))
    return Indices(state.lower.T, state.upper.T, search.contenders(state).T, estimate)


best_indices = over_seeds(functools.partial(_solve, True))
"""(region, arms) -> Indices, for one seed. It stops once one contender is left, or all that are left are solved."""

all_indices = over_seeds(functools.partial(_solve, False))
"""(region, arms) -> Indices, for one seed, with every arm solved."""
