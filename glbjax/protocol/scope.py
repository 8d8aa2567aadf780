"""Where a policy runs, and where its paper's guarantee holds. The checks and the docs both read this."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

from glbjax.families.logistic import Bernoulli, Binomial
from glbjax.families.whole_line import Gaussian
from glbjax.protocol.arms import Ball
from glbjax.protocol.problem import Problem


class GuaranteeWarning(UserWarning):
    """A policy runs where its paper's analysis, or its default, does not apply. The results are still its own."""


class Rule(NamedTuple):
    """A condition on a problem's family or on its arms.

    Attributes:
        name: An adjective for what meets it, such as "bounded".
        holds: Whether a problem meets it. It may read types and sizes, but not the values of arrays.
        reason: What the refusal says, such as "it needs bounded rewards".
    """

    name: str
    holds: Callable[[Problem], bool]
    reason: str = ""


def _bounded(problem: Problem) -> bool:
    low, high = problem.family.reward_range
    return low == 0 and math.isfinite(high)


ANY = Rule("any", lambda problem: True)

WHOLE_LINE = Rule(
    "not half-line",
    lambda problem: not problem.family.half_line,
    "it needs the family to be defined for every theta within the norm bound, and no ball around 0 ensures x·theta < 0",
)
BOUNDED = Rule("bounded", _bounded, "it needs rewards between 0 and some bound")
BERNOULLI = Rule("Bernoulli", lambda problem: isinstance(problem.family, Bernoulli), "it is for Bernoulli rewards")
BINARY = Rule("Bernoulli or binomial", lambda problem: isinstance(problem.family, Bernoulli | Binomial))
GAUSSIAN = Rule("Gaussian", lambda problem: isinstance(problem.family, Gaussian))
LINEAR = GAUSSIAN._replace(name="linear-mean")
LINEAR_BOUNDED = Rule("linear-mean, bounded", lambda problem: False)  # no family is both
SUBGAUSSIAN = Rule("sub-Gaussian", lambda problem: problem.family.subgaussian_scale is not None)

FINITE = Rule(
    "finite",
    lambda problem: problem.arms is None or problem.arms.finite,
    "it needs a finite set of arms: on the unit ball or the like, maximising its index is not a convex problem",
)
LISTED = FINITE._replace(reason="it needs a finite set of arms")
FIXED = Rule(
    "fixed",
    lambda problem: problem.arms is not None and problem.arms.finite,
    "it needs a finite set of arms that stays the same",
)
SAME_ITEMS = FIXED._replace(holds=lambda problem: FIXED.holds(problem) or problem.n_items is not None)
CONSTANT = Rule("constant", lambda problem: problem.arms is not None)


class Scope(NamedTuple):
    """What a policy declares as its `paper_scope`.

    Attributes:
        paper: The paper's authors and year.
        cost: The cost of one round, in words.
        families: A problem whose family fails this rule is refused.
        arms: A problem whose arms fail this rule is refused.
        proven_families: A problem whose family fails this rule runs with a `GuaranteeWarning`.
        proven_arms: A problem whose arms fail this rule runs with a `GuaranteeWarning`.
    """

    paper: str = ""
    cost: str = ""
    families: Rule = ANY
    arms: Rule = ANY
    proven_families: Rule = ANY
    proven_arms: Rule = ANY

    def refusal(self, name: str, problem: Problem, finite: bool = True) -> str | None:
        """Why the policy of that name cannot run on the problem; None if it can."""
        if not self.families.holds(problem):
            return f"{name} is not for {type(problem.family).__name__} rewards: {self.families.reason}"
        if problem.action.name != "arms" and problem.arms is not None:  # the rule is about the items
            problem = dataclasses.replace(problem, arms=problem.arms.items or problem.arms)
        if problem.arms is None and not finite:  # a rule sees only the problem, so it is shown a set that is not listed
            problem = dataclasses.replace(problem, arms=Ball(problem.dim), n_items=None)
        if not self.arms.holds(problem):
            return f"{name} is not for these arms: {self.arms.reason}"
        return None

    def caveat(self, problem: Problem) -> str | None:
        """What the paper assumes and the problem lacks; None if it lacks nothing."""
        lacking = []
        if not self.proven_families.holds(problem):
            lacking.append(f"{self.proven_families.name} rewards")
        if not self.proven_arms.holds(problem):
            lacking.append(f"{self.proven_arms.name} arms")
        return " and ".join(lacking) or None
