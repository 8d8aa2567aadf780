"""No exploration."""

from typing import ClassVar

from jaxtyping import Array, PRNGKeyArray

from glbjax.core import scope
from glbjax.core.history import History
from glbjax.core.records import Problem
from glbjax.policies.fitted import Fits, FittedPolicy


class Greedy(FittedPolicy):
    """Plays the best arm under the plain fit.

    Args:
        ridge: The weight of the penalty.
        warmup: Rounds of exploration before the first fit; by default none.
        warmup_design: "g-optimal" or "uniform".
    """

    __init__ = FittedPolicy.__init__
    _scope: ClassVar = scope.Scope("", "fit")

    def parameter(self, problem: Problem, history: History, fits: Fits, key: PRNGKeyArray) -> tuple[Fits, Array]:
        plain = history.fit(problem, fits[0], ridge=self.ridge)
        return (plain,), plain.theta
