"""Kinds of action: what a round chooses, what it then shows, and how a history keeps that."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, TypeVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from glbjax._backend import keys
from glbjax._backend.compiling import stays_compiled
from glbjax.errors import InputError
from glbjax.families.logistic import Bernoulli
from glbjax.protocol.arms import Arm, ArmSet, FiniteArms
from glbjax.protocol.history import History, plain_history
from glbjax.protocol.records import Feedback

if TYPE_CHECKING:  # a problem has a kind of action
    from glbjax.protocol.problem import Problem

T = TypeVar("T")


class ActionKind(eqx.Module):
    """What a round chooses and shows, as `problem.action` says. A subclass needs only a `name`.

    Attributes:
        name: What a policy lists in `plays`. Any other policy is refused.
    """

    name: ClassVar[str] = ""

    def __check_init__(self) -> None:
        if not self.name:
            raise InputError(f'{type(self).__name__} needs a name for policies to list, as in name = "costly arms"')

    @property
    def outcome_shape(self) -> tuple[int, ...] | None:
        """The shape of an outcome that is one array of the family's rewards; None if it may be any pytree of arrays."""
        return None

    @property
    def spread(self) -> float:
        """The curvature of one round's loss changes by at most exp(M·spread·arm_bound) as theta moves by 1."""
        return 1.0

    def over(self, items: ArmSet) -> ArmSet:
        """The actions that are made from these items."""
        return items

    def example(self, problem: Problem) -> ArmSet:
        """Some set that a round of the problem might offer, for a check that needs only its shapes."""
        return self.over(FiniteArms(jnp.ones((problem.n_items or 2, problem.dim))))

    def posed(self, problem: Problem) -> Problem:
        """The problem whose actions are made from another's single arms."""
        if not isinstance(problem.action, SingleArm) or (problem.arms is not None and not problem.arms.finite):
            raise InputError(f"{self.name} need a finite set of single arms")
        arms = None if problem.arms is None else self.over(problem.arms)
        return dataclasses.replace(problem, arms=arms, n_items=None, action=self)

    def history(self, problem: Problem, feedbacks: int | None) -> History:
        """What `problem.history` gives."""
        return plain_history(problem, feedbacks)

    def counts(self, feedback: Feedback) -> Array:
        """How often the feedback counts each row of its arm's features: 0 for an item that it says nothing about."""
        return feedback.count

    def each_row(self, feedback: Feedback, fn: Callable[[T, Feedback], T], state: T) -> T:
        """The state after `fn(state, row)` for each row of the arm's features, as the feedback of a single arm."""
        arm = feedback.arm
        if arm.features.ndim == 1:
            return fn(state, feedback)

        def take_in(so_far: T, row: tuple[Array, ...]) -> tuple[T, None]:
            features, index, count, reward = row
            item = Arm(features=features, index=index)
            return fn(so_far, dataclasses.replace(feedback, arm=item, count=count, reward=reward)), None

        counts = self.counts(feedback)
        rows = (arm.features, jnp.broadcast_to(arm.index, counts.shape), counts, feedback.reward)
        return lax.scan(take_in, state, rows)[0]

    def check_outcomes(self, outcomes: np.ndarray) -> None:
        """Refuses observed outcomes, one on each line, that the family's range allows and this kind does not."""

    def working_room(self, n_items: int) -> int:
        """The numbers that a choice among this many items may need at once, beyond a few for each item."""
        return 0


class SingleArm(ActionKind):
    """The usual kind: one arm, and one number as its reward."""

    name: ClassVar[str] = "arms"

    @property
    def outcome_shape(self) -> tuple[int, ...]:
        return ()


def check_bernoulli(problem: Problem, subject: str) -> None:
    if not isinstance(problem.family, Bernoulli):
        raise InputError(f"{subject} needs Bernoulli rewards, not {type(problem.family).__name__}")


class Combinations(ArmSet):
    """Actions that are made from items, and are never listed. `rows` and `available` are those of the items.

    `argmax` gives the best action for a score of each item, so whatever ranks single arms can choose here too.
    """

    finite: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def items(self) -> ArmSet:
        """The items, as a finite set."""

    @abc.abstractmethod
    def around(self, item: Arm, key: PRNGKeyArray) -> Arm:
        """A random action that has this item in it."""

    @property
    def rows(self) -> Float[Array, "items dim"]:
        return self.items.rows

    @property  # type: ignore[misc]
    def dim(self) -> int:  # type: ignore[override, misc]
        return self.items.dim

    @property
    def restricted(self) -> bool:
        return self.items.restricted

    @property
    def available(self) -> Array:
        return self.items.available

    @stays_compiled
    def random(self, key: PRNGKeyArray) -> Arm:
        return self.around(self.items.random(key), keys.pair(key)[0])

    @stays_compiled
    def best(self, theta: Float[Array, " dim"], key: PRNGKeyArray) -> Arm:
        return self.argmax(self.scores(theta), key)


def shortfall(top: Array, own: Array, size: ArrayLike) -> Array:
    """top - own, and 0 if they differ only by the rounding of sums whose terms add up to this size."""
    is_tied = top - own <= 8 * jnp.finfo(top.dtype).eps * size
    return jnp.where(is_tied, 0, top - own)
