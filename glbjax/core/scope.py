"""Where each built-in policy runs, and where its paper's guarantee holds. The checks and the docs both read this."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glbjax.core.arms import Ball, FiniteArms
from glbjax.core.records import Problem
from glbjax.families.base import Family
from glbjax.families.bernoulli import Bernoulli
from glbjax.families.binomial import Binomial
from glbjax.families.gaussian import Gaussian


class GuaranteeWarning(UserWarning):
    """A policy runs on rewards or arms that its paper's analysis does not cover. The results are still its own."""


class Rule(NamedTuple):
    name: str
    holds: Callable[[Problem], bool]
    reason: str = ""


def _bounded(family: Family) -> bool:
    low, high = family.reward_range
    return low == 0 and bool(np.isfinite(high))


ANY = Rule("any", lambda problem: True)

WHOLE_LINE = Rule(
    "not half-line",
    lambda problem: not problem.family.half_line,
    "it needs the family to be defined for every theta within the norm bound, and no ball around 0 ensures x·theta < 0",
)
BOUNDED = Rule("bounded", lambda problem: _bounded(problem.family), "it needs rewards between 0 and some bound")
BERNOULLI = Rule("Bernoulli", lambda problem: isinstance(problem.family, Bernoulli), "it is for Bernoulli rewards")
BINARY = Rule("Bernoulli or binomial", lambda problem: isinstance(problem.family, Bernoulli | Binomial))
GAUSSIAN = Rule("Gaussian", lambda problem: isinstance(problem.family, Gaussian))
LINEAR = GAUSSIAN._replace(name="linear-mean")
LINEAR_BOUNDED = Rule("linear-mean, bounded", lambda problem: False)  # no family is both
SUBGAUSSIAN = Rule("sub-Gaussian", lambda problem: isinstance(problem.family, Gaussian) or _bounded(problem.family))

FINITE = Rule(
    "finite",
    lambda problem: not isinstance(problem.arms, Ball),
    "it needs a finite set of arms: on the unit ball, maximising its index is not a convex problem",
)
FIXED = Rule(
    "fixed", lambda problem: isinstance(problem.arms, FiniteArms), "it needs a finite set of arms that stays the same"
)
CONSTANT = Rule("constant", lambda problem: problem.arms is not None)


class Scope(NamedTuple):
    paper: str
    cost: str
    """Of one round."""
    families: Rule = ANY
    arms: Rule = ANY
    proven_families: Rule = ANY
    proven_arms: Rule = ANY

    def refusal(self, name: str, problem: Problem) -> str | None:
        if not self.families.holds(problem):
            return f"{name} is not for {type(problem.family).__name__} rewards: {self.families.reason}"
        return None if self.arms.holds(problem) else f"{name} is not for these arms: {self.arms.reason}"

    def caveat(self, problem: Problem) -> str | None:
        """What the paper assumes and the problem lacks."""
        rules = [(self.proven_families, "rewards"), (self.proven_arms, "arms")]
        return " and ".join(f"{rule.name} {what}" for rule, what in rules if not rule.holds(problem)) or None
