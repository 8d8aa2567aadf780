"""The built-in policies: which of them suit a problem, and their table."""

import warnings

from glbjax import policies
from glbjax.core.policy import Policy
from glbjax.core.records import Problem
from glbjax.errors import InputError

COLUMNS = ("policy", "paper", "families", "arm sets", "cost per round")


def check(policy: Policy, problem: Problem) -> None:
    """Raises the reason why a policy cannot run on a problem, if there is one."""
    if policy._scope and (reason := policy._scope.refusal(type(policy).__name__, problem)):
        raise InputError(reason)
    policy.check(problem)


def suited(problem: Problem) -> list[str]:
    """The policies that accept a problem, at their defaults."""

    def accepts(name: str) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                check(getattr(policies, name)(), problem)
        except ValueError:
            return False
        return True

    return sorted(filter(accepts, policies.__all__), key=str.lower)


def rows() -> list[tuple[str, ...]]:
    scopes = {name: getattr(policies, name)._scope for name in sorted(policies.__all__, key=str.lower)}
    return [(name, one.paper, one.families.name, one.arms.name, one.cost) for name, one in scopes.items()]
