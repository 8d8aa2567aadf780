"""Notices when a user's code has changed under a class that JAX has already traced, as happens in a notebook.

JAX keys its caches on the class. Without this, a redefined helper or global would silently give the old results.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from glbjax._backend.compiling import tracing
from glbjax._backend.precision import numerics
from glbjax.engine import fingerprint
from glbjax.engine.job import Job
from glbjax.families.base import Family


def _as_solvers_read(family: Family) -> Array:
    # The solvers have caches of their own, which runs of other shapes share.
    return family.loss_change(*jnp.ones((4, 1))) / family.dispersion


def refresh(job: Job) -> bool:
    """Empties the caches if they hold other code than the job's now is, and says whether it did."""
    if not fingerprint.is_foreign(job.given):
        return False
    probes: list[Any] = [(job.programs.block_outline, (job.env, job.policy, job.plan))]
    if fingerprint.is_foreign(job.family):
        probes.append((jax.jit(_as_solvers_read), (job.family,)))
    programs, stale, current = job.programs, False, []
    with numerics(job.precision), tracing():
        for program, arguments in probes:
            traces = programs.traces
            current.append(cached := fingerprint.of_program(program.trace(*arguments).jaxpr))
            if programs.traces == traces:
                fresh = jax.jit(
                    lambda *given, fn=program.__wrapped__: fn(*given), static_argnums=[2][: len(arguments) - 1]
                )
                current[-1] = fingerprint.of_program(fresh.trace(*arguments).jaxpr)
                stale |= current[-1] != cached
    if stale:
        jax.clear_caches()
    # The compiled programs outlive JAX's caches, which the user may have emptied.
    if stale or programs.code.get(job.signature, current) != current:
        programs.forget()
    programs.code[job.signature] = current
    return stale
