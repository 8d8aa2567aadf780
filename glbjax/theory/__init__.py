"""The papers' parameter choices and bounds. docs/explanation/theory.md has the formulas."""

from glbjax.theory.bounds import ofuglb_bound, regret_bound, switch_bound
from glbjax.theory.instance import constants
from glbjax.theory.proven import parameters, proven_policy

__all__ = ["constants", "ofuglb_bound", "parameters", "proven_policy", "regret_bound", "switch_bound"]
