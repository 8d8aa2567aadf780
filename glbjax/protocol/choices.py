"""What assortments and arms with several outcomes share: one alternative is taken or none, by a multinomial logit."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from glbjax._backend.compiling import stays_compiled
from glbjax.errors import InputError, Refusal
from glbjax.families.multinomial import Multinomial
from glbjax.protocol.actions import ActionKind, check_bernoulli
from glbjax.protocol.arms import Arm
from glbjax.protocol.history import History, RowBuffer, Variance, room_for
from glbjax.protocol.lists import is_one_or_none
from glbjax.protocol.records import Feedback
from glbjax.solvers.kernels.linalg import draw_normal
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.summary import Summary

if TYPE_CHECKING:
    from glbjax.protocol.problem import Problem


class Choice(ActionKind):
    """An arm's features have a row for each alternative. The outcome is 1 for the one that is taken, and else 0."""

    @property
    @abc.abstractmethod
    def model(self) -> Multinomial:
        """The law of a choice."""

    @property
    def spread(self) -> float:
        return self.model.spread

    @property
    @abc.abstractmethod
    def n_alternatives(self) -> int:
        """The most that an action has."""

    @property
    def outcome_shape(self) -> tuple[int, ...]:
        return (self.n_alternatives,)

    def posed(self, problem: Problem) -> Problem:
        check_bernoulli(problem, "a multinomial logit")
        return super().posed(problem)

    def history(self, problem: Problem, feedbacks: int | None) -> History:
        room = room_for(problem, feedbacks, entries_each=self.n_alternatives + 1)
        return ChoiceHistory(RowBuffer.empty(problem.dim, room, self.model, (self.n_alternatives + 1,)), self.model)

    def is_offered(self, arm: Arm) -> Array:
        """Which rows of an arm's features are alternatives, and not empty places."""
        return jnp.broadcast_to(jnp.asarray(arm.index) >= 0, self.n_alternatives)

    def counts(self, feedback: Feedback) -> Array:
        return feedback.count * self.is_offered(feedback.arm)

    def check_outcomes(self, outcomes: np.ndarray) -> None:
        if not is_one_or_none(outcomes):
            raise InputError("at most one alternative is taken, so the reward has a 1 for that one, and else 0")

    def utilities(self, arm: Arm, theta: Float[Array, " dim"]) -> Array:
        """x·theta for each alternative of an arm, and -inf for an empty place."""
        return jnp.where(self.is_offered(arm), (arm.features * theta).sum(axis=1), -jnp.inf)

    def chances(self, arm: Arm, theta: Float[Array, " dim"]) -> Array:
        """The probability that each alternative of an arm is taken."""
        return self.model.mean(self.utilities(arm, theta))

    def gradient(self, feedback: Feedback, theta: Float[Array, " dim"]) -> Float[Array, " dim"]:
        """The gradient of one feedback's loss."""
        residuals = feedback.count * self.chances(feedback.arm, theta) - feedback.reward
        return (residuals[:, None] * feedback.arm.features).sum(axis=0)

    def hessian(self, arm: Arm, theta: Float[Array, " dim"]) -> Float[Array, "dim dim"]:
        """The Hessian of one pull's loss: the covariance of the features that are taken, which are 0 if none is."""
        chances = self.chances(arm, theta)
        mean = (chances[:, None] * arm.features).sum(axis=0)
        centered = arm.features - mean
        of_none = jnp.maximum(1 - chances.sum(), 0) * jnp.outer(mean, mean)
        return (centered[:, :, None] * (chances[:, None] * centered)[:, None]).sum(axis=0) + of_none


class ChoiceHistory(History):
    """A row for each round, whether or not anything was taken. Its first alternative is to take none.

    So in `sum`, `x` has the shape (alternatives + 1, dim), and the other two have an entry for each alternative.
    """

    buffer: RowBuffer
    model: Multinomial

    @stays_compiled
    def add(self, feedback: Feedback, weight: ArrayLike = 1.0) -> ChoiceHistory:
        x = jnp.pad(feedback.arm.features, ((1, 0), (0, 0))).T
        is_offered = jnp.broadcast_to(jnp.asarray(feedback.arm.index) >= 0, feedback.reward.shape)
        count = feedback.count * jnp.append(True, is_offered)
        total = jnp.append(feedback.count - feedback.reward.sum(), feedback.reward)
        kept = jnp.asarray(weight) != 0
        return ChoiceHistory(self.buffer.with_row(x, weight * count, weight * total, kept), self.model)

    def rows(self, problem: Problem) -> Rows:
        return self.buffer.rows(problem)

    @property
    def capacity(self) -> int:
        return self.buffer.capacity

    def _family(self, problem: Problem) -> Multinomial:
        return self.model

    @property
    def mark(self) -> Array:
        return self.buffer.mark

    def _summary(self) -> Summary | None:
        return self.buffer.summary

    def discounted(self, factor: ArrayLike) -> ChoiceHistory:
        return ChoiceHistory(self.buffer.discounted(factor), self.model)

    def windowed(self, size: int) -> History:
        raise Refusal("a history of choices has no window; use a discount or a restart")

    def _row_loss(self, problem: Problem, theta: Array, x: Array, count: Array, total: Array) -> Array:
        z = (x * theta).sum(axis=1)
        utilities = jnp.where(count == 0, -jnp.inf, z)[1:]
        return count[0] * self.model.log_partition(utilities) - total @ z

    def _row_gradient(self, problem: Problem, theta: Array, x: Array, count: Array, total: Array) -> Array:
        utilities = jnp.where(count == 0, -jnp.inf, (x * theta).sum(axis=1))[1:]
        residuals = count[0] * self.model.mean(utilities) - total[1:]
        return (residuals[:, None] * x[1:]).sum(axis=0)

    def noise(self, problem: Problem, variance_fn: Variance, key: PRNGKeyArray) -> Float[Array, " dim"]:
        raise Refusal("a choice has no reward of its own to add noise to; use fitted_noise")

    @stays_compiled
    def fitted_noise(self, problem: Problem, theta: Array, key: PRNGKeyArray) -> Float[Array, " dim"]:
        """A draw from N(0, H), which is the distribution of noise with each choice's own covariance."""
        hessian = self.hessian(problem, theta)
        info = jnp.finfo(hessian.dtype)
        # The Hessian may be singular. The draw is still 0 along the directions that it lacks.
        regular = hessian + jnp.diag(info.eps**0.75 * jnp.diag(hessian) + info.tiny**0.5)
        return (hessian * draw_normal(key, regular)).sum(axis=1)
