"""The policy protocol."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax.core.records import Decision, Feedback, Observation, Problem
from glbjax.core.scope import Scope
from glbjax.solvers.estimate import Estimate


def is_estimate(node: Any) -> bool:
    return isinstance(node, Estimate)


def estimates(state: Any) -> list[Estimate]:
    """The estimates in a state, in the order of its fields."""
    return list(filter(is_estimate, jax.tree.leaves(state, is_leaf=is_estimate)))


class Policy(eqx.Module):
    """A bandit algorithm: three pure functions for one seed.

    Real hyperparameters are ordinary fields. Sizes and choices are `eqx.field(static=True)`. The state is any pytree
    of arrays whose shapes and dtypes stay the same.
    """

    _costly: ClassVar[bool] = False
    """Whether the work of a round varies so much between seeds that narrower blocks pay."""
    _draws_much: ClassVar[bool] = False
    """Whether random draws are most of a round. XLA's newer emitters make them twice as fast."""
    _scope: ClassVar[Scope | None] = None

    @abc.abstractmethod
    def init(self, problem: Problem, key: PRNGKeyArray) -> Any:
        """The state before round 1."""

    @abc.abstractmethod
    def select(self, problem: Problem, state: Any, observation: Observation, key: PRNGKeyArray) -> tuple[Any, Decision]:
        """Chooses an arm. It must not assume that the last decision's feedback has arrived."""

    @abc.abstractmethod
    def update(self, problem: Problem, state: Any, feedback: Feedback, key: PRNGKeyArray) -> Any:
        """Takes in the reward of an earlier decision."""

    def check(self, problem: Problem) -> None:
        """Raises ValueError with the reason if the policy cannot run on `problem`, the first seed's, on the host."""

    def confidence_set(self, problem: Problem, state: Any) -> Any:
        """The set that the last choice was based on, with `.contains(theta)` and `.radius`; None if there is none."""
        return None

    def repeats(self, problem: Problem, state: Any, decision: Decision) -> ArrayLike:
        """For how many rounds, this one included, the decision that `select` has just returned would be repeated.

        It must hold whatever the rewards are, if the arms stay the same and each reward arrives at once. It may be
        infinite. Where a policy overrides this, the runner can play those rounds as one feedback with that `count`.
        """
        return 1

    def _decisions(self, problem: Problem) -> float:
        """A generous guess, on the host, at the number of decisions in a jumped run."""
        return 2**14

    def diagnostics(self, state: Any) -> dict[str, Array]:
        """Arrays for `gb.trace` to record after each choice; by default theta of the state's first Estimate."""
        found = estimates(state)
        return {"estimate": found[0].theta} if found else {}
