"""The metrics that every run records, and those of `coverage=True`."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from glbjax._backend.summation import RunningSum
from glbjax.protocol import Metric, Problem, Step


class Regret(Metric):
    """The cumulative pseudo-regret."""

    within_jump: ClassVar[str] = "linear"

    def init(self, problem: Problem) -> RunningSum:
        return RunningSum.zeros()

    def update(self, total: RunningSum, step: Step) -> RunningSum:
        return total.add(step.regret * step.count)

    def read(self, total: RunningSum) -> Array:
        return total.value


class Refits(Metric):
    """The steps in which the policy made a new estimate."""

    within_jump: ClassVar[str] = "after"

    def init(self, problem: Problem) -> Array:
        return jnp.zeros((), jnp.int32)

    def update(self, total: Array, step: Step) -> Array:
        return total + step.refitted


def final_rounds(horizon: int) -> int:
    """The length of the last tenth of a run."""
    return math.ceil(horizon / 10)


class BestRounds(Metric):
    """The rounds of the last tenth of the run in which a best arm was pulled."""

    early_rounds: ArrayLike
    """The rounds before the last tenth."""
    final_only: ClassVar[bool] = True

    def init(self, problem: Problem) -> Array:
        return jnp.zeros((), int)

    def update(self, total: Array, step: Step) -> Array:
        count = step.count.astype(int)
        last_round = step.t + count - 1
        late = jnp.clip(last_round - self.early_rounds, 0, count)
        return total + jnp.where(step.regret == 0, late, 0)


class Radius(Metric):
    """The radius of the policy's confidence set."""

    def measure(self, total: None, step: Step) -> Array:
        return jnp.asarray(step.confidence_set.radius, float)


class Escaped(Metric):
    """Whether theta* has been outside the policy's confidence set in any round."""

    final_only: ClassVar[bool] = True
    tests_sets: ClassVar[bool] = True

    def init(self, problem: Problem) -> Array:
        return jnp.zeros((), bool)

    def update(self, total: Array, step: Step) -> Array:
        return total | jnp.logical_not(step.confidence_set.contains(step.theta))


def always(horizon: int) -> dict[str, Metric]:
    """The metrics that every run records."""
    return {"regret": Regret(), "refits": Refits(), "best_rounds": BestRounds(horizon - final_rounds(horizon))}


COVERAGE: dict[str, Metric] = {"radius": Radius(), "escaped": Escaped()}
NAMES = (*always(1), *COVERAGE)
