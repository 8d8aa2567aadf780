"""Notices when a user's code has changed under a class that JAX has already traced, as happens in a notebook.

JAX keys its caches on the class. Without this, a redefined helper or global would silently give the old results.
"""

import functools

import jax

from glbjax._backend.compiling import afresh
from glbjax._backend.digests import is_foreign, of_program
from glbjax._backend.jaxprs import has_users_part, reads_from_python
from glbjax.engine.pairing import Pairing


def refresh(pairing: Pairing) -> bool:
    """Empties the caches if they may hold other code than the pairing's now is, and says whether it did."""
    if not is_foreign(pairing.setup):
        return False
    programs = pairing.programs
    with programs.tracing(pairing.precision):
        cached = programs.block_outline.trace(pairing.setup, pairing.plan).jaxpr
        unseen = jax.jit(functools.partial(programs.block_outline.__wrapped__), static_argnums=1)  # type: ignore[attr-defined]
        # The solvers' cached traces hold a family's code.
        with afresh(has_users_part(cached) or is_foreign(pairing.survey.problem.family)):
            current = of_program(unseen.trace(pairing.setup, pairing.plan).jaxpr)
    has_run = pairing.signature in programs.code
    stale = of_program(cached) != current or (has_run and reads_from_python(cached))
    if stale:
        jax.clear_caches()
    # The compiled programs outlive JAX's caches, which the user may have emptied.
    if stale or programs.code.get(pairing.signature, current) != current:
        programs.forget()
    programs.code[pairing.signature] = current
    return stale
