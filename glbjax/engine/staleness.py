"""Notices when a user's code has changed under a class that JAX has already traced, as happens in a notebook.

JAX keys its caches on the class. Without this, a redefined helper or global would silently give the old results.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from glbjax._backend.digests import is_foreign, of_program
from glbjax.engine.pairing import Pairing
from glbjax.engine.programs import Programs
from glbjax.families.base import Family


@functools.partial(jax.jit, static_argnums=1)
def _as_solvers_read(family: Family, _: None) -> Array:
    # The solvers have caches of their own, which runs of other shapes share.
    return family.loss_change(*jnp.ones((4, 1))) / family.dispersion


class _Digests(NamedTuple):
    cached: str
    """Of what JAX's cache holds."""
    current: str
    """Of what the code now computes."""


def _digests(programs: Programs, jitted: Any, tree: Any, static: Any) -> _Digests:
    traces = programs.traces
    cached = of_program(jitted.trace(tree, static).jaxpr)
    if programs.traces > traces:  # it has only just been traced
        return _Digests(cached, cached)
    unseen: Callable[..., Any] = functools.partial(jitted.__wrapped__)
    return _Digests(cached, of_program(jax.jit(unseen, static_argnums=1).trace(tree, static).jaxpr))


def refresh(pairing: Pairing) -> bool:
    """Empties the caches if they hold other code than the pairing's now is, and says whether it did."""
    if not is_foreign(pairing.setup):
        return False
    programs = pairing.programs
    family = pairing.survey.problem.family
    with pairing.programs.tracing(pairing.precision):
        found = [_digests(programs, programs.block_outline, pairing.setup, pairing.plan)]
        if is_foreign(family):
            found.append(_digests(programs, _as_solvers_read, family, None))
    stale = any(one.cached != one.current for one in found)
    current = [one.current for one in found]
    if stale:
        jax.clear_caches()
    # The compiled programs outlive JAX's caches, which the user may have emptied.
    if stale or programs.code.get(pairing.signature, current) != current:
        programs.forget()
    programs.code[pairing.signature] = current
    return stale
