"""The metric protocol: anything that is recorded over the rounds of a run."""

import dataclasses
import math
from typing import Any, ClassVar

import equinox as eqx
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from glbjax.errors import Refusal
from glbjax.protocol.arms import Arm, ArmSet
from glbjax.protocol.environment import Instance
from glbjax.protocol.policy import Policy
from glbjax.protocol.problem import Problem
from glbjax.protocol.records import Decision, Feedback, Observation

WITHIN_JUMP = ("before", "after", "linear")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Step:
    """What a metric sees of one step: a round, or all the rounds of a jump. None of it reaches the policy.

    Attributes:
        t: The round in which the step began, counted from 1.
        count: The pulls in it, as a float. It is 1 unless the run jumps.
        arms: The arms on offer.
        decision: What `select` returned.
        reward: The sum of the rewards of those pulls: what their outcome is worth, as one number.
        outcome: What the policy is told of them, which for a single arm is usually that reward.
        regret: The regret of one pull.
        refitted: Whether the policy made a new `Estimate` in this step.
        looked: Whether it was handed any feedback just before this step's choice.
        state: The policy's state just after its choice, which has not yet seen this reward.
        env_state: The environment's state after the step.
        problem: What the policy was told.
        key: A key for the metrics' own draws, such as to break a tie.
    """

    t: Array
    count: Array
    arms: ArmSet
    decision: Decision
    reward: Array
    outcome: Any
    regret: Array
    refitted: Array
    looked: Array
    state: Any
    env_state: Any
    problem: Problem
    key: PRNGKeyArray
    _policy: Policy
    _instance: Instance
    _earlier_env_state: Any

    @property
    def arm(self) -> Arm:
        """The arm that was pulled."""
        return self.decision.arm

    @property
    def feedback(self) -> Feedback:
        """What the policy's `update` will be given for this step."""
        return Feedback(arm=self.arm, reward=self.outcome, count=self.count, t=self.t, memo=self.decision.memo)

    @property
    def theta(self) -> Float[Array, " dim"]:
        """theta* in this step; NaN if the environment has none."""
        theta = self._instance.theta(self._earlier_env_state, self.t)
        return theta if self._instance.has_true_theta else theta * math.nan

    @property
    def diagnostics(self) -> dict[str, Array]:
        """The policy's diagnostics."""
        return self._policy.diagnostics(self.state)

    @property
    def answer(self) -> ArrayLike | None:
        """The arm that the policy's own stopping rule names, or -1 until it stops; None if it has no such rule."""
        return self._policy.answer(self.state)

    @property
    def confidence_set(self) -> Any:
        """The set that the choice was based on. A metric that reads it is NaN for a policy that keeps none."""
        found = self._policy.confidence_set(self.problem, self.state)
        if found is None:
            raise Refusal("the policy keeps no confidence set")
        return found

    @property
    def estimate(self) -> Float[Array, " dim"]:
        """The diagnostic "estimate", or else the centre of the confidence set.

        A metric that reads it is NaN for a policy that has neither.
        """
        if "estimate" in self.diagnostics:
            return self.diagnostics["estimate"]
        center = getattr(self._policy.confidence_set(self.problem, self.state), "center", None)
        if center is None:
            raise Refusal("the policy keeps no estimate of theta*")
        return center

    def regret_of(self, arm: Arm) -> Array:
        """The regret that one pull of any arm would have had in this step."""
        observation = Observation(t=self.t, arms=self.arms)
        return self._instance.regret(self.problem, self._earlier_env_state, observation, arm)


class Metric(eqx.Module):
    """A quantity that is recorded for every seed.

    A running quantity overrides `init`, `update` and `read`. One that depends only on the present step overrides
    `measure`, and costs nothing between the recorded rounds. The result is a number or an array of a fixed shape.
    """

    axes: ClassVar[tuple[str, ...] | None] = None
    """The names of the result's dimensions in the Dataset. By default they are named after the metric."""
    prefers: ClassVar[str | None] = None
    """Whether the "least" or the "greatest" value is the best, for the bold type of `gb.table`."""
    final_only: ClassVar[bool] = False
    """Whether the Dataset keeps only the value at the horizon."""
    tests_sets: ClassVar[bool] = False
    """Whether it asks the confidence set what it contains. A set may change within a jump, so the run takes none."""
    within_jump: ClassVar[str] = "before"
    """What a recorded round inside a jump reads: the value "before" the jump, the one "after" it, or "linear" for the
    straight line between the two. A metric that overrides `measure` always reads the one after."""

    def init(self, problem: Problem) -> Any:
        """The total before round 1: any pytree of arrays. Each is broadcast to the shape that `update` gives it."""
        return None

    def update(self, total: Any, step: Step) -> Any:
        """The total after a step. It is called at every step.

        Args:
            total: The total so far.
            step: A `Step`, with all that happened in the round.

        Returns:
            The new total, with the same structure.
        """
        return total

    def read(self, total: Any) -> ArrayLike:
        """The value to record. It is called at each recorded round."""
        return total

    def measure(self, total: Any, step: Step) -> ArrayLike:
        """The value to record, given also the step that holds the recorded round; by default `read(total)`."""
        return self.read(total)

    def ends_run(self, total: Any) -> ArrayLike:
        """Whether the seed needs no more rounds. It is asked after each `update`.

        Once it is true, that step and all later ones count in no other total, and a value that needs the step is NaN.
        A block ends when all its seeds have.
        """
        return False

    def has_failed(self, total: Any) -> ArrayLike:
        """Whether a solve failed in the last `update`. That counts in `failed_fits`."""
        return False

    def obstacle_to_jumps(self, policy: Policy) -> str | None:
        """Why a run of this policy must not jump; None if it may."""
        if self.tests_sets and policy.keeps_set:
            return "the confidence set is tested in every round"
        return None


def can_end_run(metric: Metric) -> bool:
    return type(metric).ends_run is not Metric.ends_run


def measures(metric: Metric) -> bool:
    """Whether a metric needs the step at each recorded round."""
    return type(metric).measure is not Metric.measure


def jump_rule(metric: Metric) -> str:
    """Which of `WITHIN_JUMP` holds for a metric."""
    return "after" if measures(metric) else metric.within_jump
