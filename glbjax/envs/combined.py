"""Problems whose actions are not single arms with one reward: assortments, outcomes, lists and slates."""

import dataclasses
import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax import validation
from glbjax.envs.stationary import (
    Stationary,
    ThetaSampler,
    check_natural,
    checked_norm_bound,
    checked_theta,
    draw_theta,
    norm_of,
    shared_norm_bound,
    told_bound,
)
from glbjax.families.base import checked_family
from glbjax.protocol import (
    ActionKind,
    ArmSet,
    Assortment,
    Environment,
    Family,
    InputError,
    Instance,
    MultiOutcome,
    Problem,
    RankedList,
    Slate,
    Wrapper,
    fields,
    keys,
)
from glbjax.protocol.assortments import checked_revenues
from glbjax.protocol.environment import checked_environment, modelled_instance
from glbjax.protocol.lists import FEEDBACKS, MOST_PLACES


class _Combined(Wrapper):
    """A `Wrapper` whose actions are made from its base's arms. Their set gives the outcomes and the regret."""

    kind: ActionKind

    def problem(self, horizon: int) -> Problem:
        return self.kind.posed(self.base.problem(horizon))

    def arms(self, state: Any, t: Array, key: PRNGKeyArray) -> ArmSet:
        return self.kind.over(self.base.arms(state, t, key))

    pull = Instance.pull
    worth = Instance.worth
    regret = Instance.regret


def _uniform(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Draws from 0 to 1. They are made in float32, so that both precisions meet the same ones."""
    return keys.drawn(jax.random.uniform, key, shape, jnp.float32).astype(float)


class _FreshRevenues(_Combined):
    """It extends `_Combined`, and changes only where the revenues come from."""

    kind: Assortment

    def arms(self, state: Any, t: Array, key: PRNGKeyArray) -> ArmSet:
        items = self.base.arms(state, t, key)
        return self.kind.over(items, _uniform(jax.random.fold_in(key, keys.Stream.REVENUES), (len(items.rows),)))


class _OwnTheta(_Combined):
    """It extends `_Combined` with a theta* that has more entries than an item has features."""

    truth: Array
    norm_bound: ArrayLike

    def problem(self, horizon: int) -> Problem:
        single = self.base.problem(horizon)
        problem = self.kind.posed(single)
        if problem.dim != len(self.truth):
            raise InputError(
                f"each row of theta has {len(self.truth) * single.dim // problem.dim} entries, but the arms have "
                f"{single.dim} features, counting any intercept"
            )
        if single.corruption is not None:
            raise InputError("Corrupted is for arms, lists and slates, and not for outcomes")
        if single.path_length is not None:
            raise InputError("theta takes the place of the environment's theta*, so that must not move")
        return dataclasses.replace(problem, norm_bound=self.norm_bound)

    def theta(self, state: Any, t: Array) -> Array:
        return self.truth

    @property
    def has_true_theta(self) -> bool:
        return True


def _check_size(size: int, env: Environment) -> None:
    """Refuses more places than there are items."""

    def first_items() -> Array | None:
        instance = env.instance(keys.root(0))
        arms = instance.arms(instance.init(keys.root(0)), jnp.int32(1), keys.root(0))
        return arms.rows if arms.finite else None

    rows = jax.eval_shape(first_items)
    if rows is not None and size > rows.shape[0]:
        raise InputError(f"size is {size:,}, but the environment has only {rows.shape[0]:,} arms")


def _given_or_uniform(revenues: Any) -> Any:
    if isinstance(revenues, str):
        return validation.choice("revenues", revenues, ("uniform",))
    return checked_revenues(revenues)


class Assortments(Environment):
    """Each round offers at most `size` of another environment's arms, and the user takes one of them or none.

    Item i is taken with probability exp(x_i·theta*) / (outside + Σ exp(x_j·theta*)), with the sum over those on offer.
    The outcome has a 1 in the place of the item that was taken. Regret is in the mean revenue.

    Args:
        env: An environment with Bernoulli rewards and finite arms, fixed or changing.
        size: The most items on offer.
        revenues: What an item earns if it is taken: a number, one for each item, or "uniform" for fresh draws between 0
            and 1 in each round. Policies see them before they choose.
        outside: The weight of taking none.
    """

    env: Environment
    size: int = eqx.field(static=True)
    outside: float
    _given: Any
    """The revenues, or None if they are drawn."""

    lets_theta_move: ClassVar[bool] = True

    def __init__(self, env: Environment, *, size: int, revenues: Any = 1.0, outside: float = 1.0) -> None:
        self.env = checked_environment(env)
        self.size = validation.integer("size", size, minimum=1, maximum=MOST_PLACES)
        self.outside = validation.real("outside", outside, minimum=0, strict=True)
        revenues = _given_or_uniform(revenues)
        self._given = None if isinstance(revenues, str) else revenues

    @property
    def revenues(self) -> Any:
        return "uniform" if self._given is None else self._given

    def check(self, horizon: int) -> None:
        self.env.check(horizon)
        _check_size(self.size, self.env)

    def instance(self, key: PRNGKeyArray) -> Instance:
        kind = Assortment(size=self.size, revenues=self._given, outside=self.outside)
        if self._given is None:
            return _FreshRevenues(modelled_instance(self, key), kind)
        return _Combined(modelled_instance(self, key), kind)


class Outcomes(Environment):
    """Each round pulls one of another environment's arms, which has one of several outcomes or none.

    Outcome j has the probability exp(x·theta_j) / (1 + Σ exp(x·theta_k)). Policies see theta* as one vector, with the
    rows one after another. Regret is in the mean revenue.

    Args:
        env: An environment with Bernoulli rewards and finite arms, fixed or changing. Only its arms are used.
        theta: theta*, of shape (outcomes, dim). It takes the place of the environment's.
        revenues: What each outcome earns, of shape (outcomes,). None earns 0.
        norm_bound: The bound on the norm of the whole of theta* that policies are told; by default the true norm.
    """

    env: Environment
    theta: np.ndarray
    revenues: np.ndarray
    norm_bound: float
    _true_bound: bool = eqx.field(repr=False)
    """Whether `norm_bound` was left to follow theta*."""

    def __init__(self, env: Environment, *, theta: Any, revenues: Any, norm_bound: float | None = None) -> None:
        self.env = checked_environment(env)
        self.theta = validation.array("theta", theta, ("outcome", "feature"))
        self.revenues = checked_revenues(validation.array("revenues", revenues, ("outcome",)))
        if len(self.revenues) != len(self.theta):
            raise InputError(f"theta has {len(self.theta)} rows, but there are {len(self.revenues)} revenues")
        self._true_bound = norm_bound is None
        self.norm_bound = checked_norm_bound(norm_bound, norm_of(self.theta))

    @property
    def unset_keywords(self) -> tuple[str, ...]:
        return ("norm_bound",) if self._true_bound else ()

    def check(self, horizon: int) -> None:
        self.env.check(horizon)

    def instance(self, key: PRNGKeyArray) -> Instance:
        kind = MultiOutcome(revenues=self.revenues)
        return _OwnTheta(self.env.instance(key), kind, jnp.ravel(self.theta), self.norm_bound)


class Lists(Environment):
    """Each round shows `size` of another environment's arms, each of which has its own, independent reward.

    Args:
        env: An environment with finite arms, fixed or changing.
        size: The number of items shown.
        feedback: With "each", all their rewards are seen, and regret is in the sum of the means. With "cascade", which
            needs Bernoulli rewards, the user reads from the top and stops at the first click. Regret is then in the
            probability of a click.
    """

    env: Environment = eqx.field(converter=checked_environment)
    size: int = fields.size("size", MOST_PLACES)
    feedback: str = fields.choice("feedback", FEEDBACKS)

    lets_theta_move: ClassVar[bool] = True

    def check(self, horizon: int) -> None:
        self.env.check(horizon)
        _check_size(self.size, self.env)

    def instance(self, key: PRNGKeyArray) -> Instance:
        return _Combined(modelled_instance(self, key), RankedList(size=self.size, feedback=self.feedback))


def _fresh_items(env: "Slates", t: Array, key: PRNGKeyArray) -> Array:
    points = 2 * _uniform(key, (env.slots * env.n_items, env.dim)) - 1
    points = jnp.where(points == 0, 2.0**-24, points)  # with one feature, 0 would have no direction
    return points / (math.sqrt(env.slots) * jnp.linalg.norm(points, axis=1, keepdims=True))


class Slates(Environment):
    """Each round takes one item for each slot. Their features are joined into one arm, which earns one reward.

    Every round has fresh items. Each is a uniform point of the cube [-1, 1]^dim, scaled to the norm 1/√slots, so a
    slate has the norm 1.

    Args:
        slots: The number of slots.
        n_items: The items of each slot.
        dim: The features of an item. The problem has slots·dim.
        family: The reward family.
        theta: theta*, of shape (slots·dim,) or (slots, dim), for every seed.
        theta_norm: Instead of `theta`, its norm: each seed draws a direction.
        norm_bound: The bound on the norm of theta* that policies are told; by default the true norm.
        theta_sampler: Instead of `theta`, a JAX function of (key, dim) that draws it. `theta_norm` rescales that draw.
    """

    slots: int = eqx.field(static=True)
    n_items: int = eqx.field(static=True)
    dim: int = eqx.field(static=True)
    family: Family
    theta: np.ndarray | None
    theta_norm: float | None
    theta_sampler: ThetaSampler | None = eqx.field(static=True)
    norm_bound: float | None
    _true_bound: bool = eqx.field(repr=False)
    """Whether `norm_bound` was left to follow theta*."""

    def __init__(
        self,
        *,
        slots: int,
        n_items: int,
        dim: int,
        family: Family,
        theta: Any = None,
        theta_norm: float | None = None,
        norm_bound: float | None = None,
        theta_sampler: ThetaSampler | None = None,
    ) -> None:
        self.slots = validation.integer("slots", slots, minimum=1, maximum=MOST_PLACES)
        self.n_items = validation.integer("n_items", n_items, minimum=1)
        self.dim = validation.integer("dim", dim, minimum=1)
        self.family = checked_family(family)
        if theta is not None:
            theta = self._joined(theta)
        self.theta, norm = checked_theta(self.slots * self.dim, theta, theta_norm, theta_sampler)
        self.theta_norm = None if theta_norm is None else norm
        self.theta_sampler = theta_sampler
        self._true_bound = norm_bound is None
        self.norm_bound = shared_norm_bound(self, norm_bound, norm)
        check_natural(family, norm, "a slate aligned with theta* would have")

    def _joined(self, theta: Any) -> np.ndarray:
        has_rows = np.iterable(theta) and any(np.iterable(row) for row in theta)
        theta = validation.array("theta", theta, ("slot", "feature") if has_rows else ("feature",))
        shapes = ((self.slots * self.dim,), (self.slots, self.dim))
        if theta.shape not in shapes:
            raise InputError(f"theta must have the shape {shapes[0]} or {shapes[1]}, got {theta.shape}")
        return theta.ravel()

    @property
    def unset_keywords(self) -> tuple[str, ...]:
        return ("norm_bound",) if self._true_bound else ()

    def instance(self, key: PRNGKeyArray) -> Instance:
        truth = draw_theta(self, key, self.slots * self.dim)
        items = Stationary(
            truth=jnp.zeros(self.dim),
            constant=np.zeros(self.dim, bool),
            family=self.family,
            source=Partial(_fresh_items, self),
            norm_bound=0.0,
            arm_bound=1 / math.sqrt(self.slots),
            rank=self.dim,
        )
        return _OwnTheta(items, Slate(slots=self.slots), truth, told_bound(self.norm_bound, truth))
