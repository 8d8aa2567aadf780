"""The built-in policies: which of them suit a problem, and their table."""

import warnings

from glbjax import policies
from glbjax.protocol import Problem, Scope
from glbjax.protocol.policy import check_suited

COLUMNS = ("policy", "paper", "families", "arm sets", "cost per round")


def _names() -> list[str]:
    return sorted(dir(policies), key=str.lower)


def suited(problem: Problem) -> list[str]:
    """The policies that accept a problem, at their defaults."""

    def accepts(name: str) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                check_suited(getattr(policies, name)(), problem)
        except ValueError:
            return False
        return True

    return [name for name in _names() if accepts(name)]


def rows() -> list[tuple[str, ...]]:
    """A row of `COLUMNS` for each policy."""
    found: list[tuple[str, ...]] = []
    for name in _names():
        policy = getattr(policies, name)()
        one = policy.paper_scope or Scope()
        found.append(
            (name, one.paper, one.families.name, one.arms.name if "arms" in policy.plays else policy.plays[0], one.cost)
        )
    return found
