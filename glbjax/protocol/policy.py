"""The policy protocol."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax.errors import InputError
from glbjax.protocol.problem import Problem
from glbjax.protocol.records import Decision, Feedback, Observation
from glbjax.protocol.scope import Scope
from glbjax.solvers.solve import Estimate

USUAL_DECISIONS = 2**14


def is_estimate(node: Any) -> bool:
    return isinstance(node, Estimate)


def flattened(state: Any) -> tuple[list[Any], Any]:
    """A state's estimates and other leaves, and its structure. One that JAX cannot take apart is a single leaf."""
    try:
        return jax.tree.flatten(state, is_leaf=is_estimate)
    except ValueError:  # it has a dict whose keys cannot be sorted
        return [state], jax.tree.structure(0)


def estimates(state: Any) -> list[Estimate]:
    """The estimates in a state, in the order of its fields."""
    return [node for node in flattened(state)[0] if is_estimate(node)]


class Policy(eqx.Module):
    """A bandit algorithm: three pure functions for one seed.

    Real hyperparameters are ordinary fields. Sizes and choices are `eqx.field(static=True)`. The state is any pytree
    of arrays whose shapes and dtypes stay the same. Everything but `init`, `select` and `update` is optional.
    """

    paper_scope: ClassVar[Scope | None] = None
    """Where the policy runs, and where its paper's guarantee holds."""
    proven_settings: ClassVar[dict[str, Any] | None] = None
    """The values of the fields at which it explores as widely as its proof asks, or None if no such values exist.
    An example is `{"scale": 1}`. A report says which policies ran with them."""
    reads_features: ClassVar[bool] = True
    """Whether its choices depend on the arms' features. If not, a replay need not ask it again for each context."""
    plays: ClassVar[tuple[str, ...]] = ("arms",)
    """The names of the kinds of action that it can choose, or "any". Its paper is taken to be about the first.

    The built-in kinds are "arms", "pairs", "assortments", "outcomes", "lists" and "slates"."""
    uneven_work: ClassVar[bool] = False
    """Whether the work of a round varies so much between seeds that smaller blocks pay."""

    traceable: ClassVar[bool] = True
    """False for a policy in plain Python or NumPy, whose state may be any object. It runs on the engine "python"."""

    @abc.abstractmethod
    def init(self, problem: Problem, key: PRNGKeyArray) -> Any:
        """The state before round 1.

        Args:
            problem: What the policy is told.
            key: A JAX random key.

        Returns:
            Any pytree of arrays. Its structure, shapes and dtypes must then stay the same.
        """

    @abc.abstractmethod
    def select(self, problem: Problem, state: Any, observation: Observation, key: PRNGKeyArray) -> tuple[Any, Decision]:
        """Chooses an arm. It must not assume that the last decision's feedback has arrived.

        Args:
            problem: What the policy is told.
            state: The policy's state.
            observation: The round `t` and the `arms` on offer.
            key: A fresh random key for this round.

        Returns:
            A pair of the new state and a `Decision`.
        """

    @abc.abstractmethod
    def update(self, problem: Problem, state: Any, feedback: Feedback, key: PRNGKeyArray) -> Any:
        """Takes in the reward of an earlier decision.

        Args:
            problem: What the policy is told.
            state: The policy's state.
            feedback: The arm, its reward, and the decision's memo.
            key: A fresh random key for this feedback.

        Returns:
            The new state.
        """

    def check(self, problem: Problem) -> None:
        """Raises ValueError with the reason if the policy cannot run on `problem`, the first seed's, on the host."""

    def confidence_set(self, problem: Problem, state: Any) -> Any:
        """The set that the last choice was based on, with `.contains(theta)` and `.radius`; None if there is none."""
        return None

    @property
    def keeps_set(self) -> bool:
        """Whether `confidence_set` may give one; by default, whether the class overrides that method."""
        return type(self).confidence_set is not Policy.confidence_set

    def repeats(self, problem: Problem, state: Any, decision: Decision) -> ArrayLike:
        """For how many rounds, this one included, the decision that `select` has just returned would be repeated.

        It must hold whatever the rewards are, if the arms stay the same and each reward arrives at once. It may be
        infinite. Where a policy overrides this, the loop can play those rounds as one feedback with that `count`.
        """
        return 1

    @property
    def repeats_decisions(self) -> bool:
        """Whether `repeats` may give more than 1; by default, whether the class overrides that method."""
        return type(self).repeats is not Policy.repeats

    def expected_decisions(self, problem: Problem) -> float:
        """A generous guess, from the problem's sizes, at the number of decisions in a run that jumps."""
        return USUAL_DECISIONS

    def answer(self, state: Any) -> ArrayLike | None:
        """The index of the arm that its own stopping rule names, or -1 until that stops; None if it has no such rule.

        `gb.identify` reads it after each choice. The policy must go on choosing arms after it has an answer.
        """
        return None

    @property
    def has_answer(self) -> bool:
        """Whether `answer` may give one; by default, whether the class overrides that method."""
        return type(self).answer is not Policy.answer

    def faded(self, state: Any, share: Array) -> Any:
        """The state once `Forgetting` has left its histories this share of their pulls.

        A policy needs it only if `update` changes something besides its histories, such as a count of the rewards.
        """
        return state

    def diagnostics(self, state: Any) -> dict[str, Array]:
        """Arrays for `gb.trace` and metrics to read after each choice; by default theta of the first Estimate."""
        found = estimates(state)
        if not found:
            return {}
        return {"estimate": found[0].theta}


def has_proven_width(policy: Policy) -> bool:
    if policy.proven_settings is None:
        return False
    return all(getattr(policy, field) == value for field, value in policy.proven_settings.items())


def check_traceable(policy: Policy, user: str) -> None:
    """Refuses a policy in plain Python, for something that has to trace its methods."""
    if not policy.traceable:
        raise InputError(
            f"{user} traces a policy, and {type(policy).__name__} has traceable = False. It runs in gb.simulate, "
            "gb.identify, gb.tune, gb.trace and gb.timing"
        )


_GIVEN_BY = {"pairs": " (gb.envs.Dueling)"}
"""The other built-in kinds have the names of their environments."""


def can_play(policy: Policy, kind: str) -> bool:
    """Whether a policy can choose the kind of action of this name."""
    if isinstance(policy.plays, str):
        raise InputError(f'plays must be a tuple, as in plays = ("{policy.plays}",)')
    return kind in policy.plays or "any" in policy.plays


def check_suited(policy: Policy, problem: Problem, finite: bool = True) -> None:
    """Raises the reason why a policy cannot run on a problem. `finite` says whether arms that change can be listed."""
    name = type(policy).__name__
    if not can_play(policy, problem.action.name):
        own = ", ".join(kind + _GIVEN_BY.get(kind, "") for kind in policy.plays)
        raise InputError(
            f"{name} is not for {problem.action.name}: it plays {own}. A policy says what it can "
            f'choose, as in plays = ("{problem.action.name}",)'
        )
    if policy.paper_scope is not None:
        reason = policy.paper_scope.refusal(name, problem, finite)
        if reason is not None:
            raise InputError(reason)
    policy.check(problem)
