"""The contract that every policy must keep, as a test that users can call on their own."""

from glbjax.testing.contract import check_policy
from glbjax.testing.contract import example_environments as example_environments

__all__ = ["check_policy"]
