"""Digests of all that a block's results depend on, so that changed input never reuses old results.

Code is identified by the computation that JAX traces from it. Unlike the text of a class, that covers its helpers and
the globals that it reads, works in a notebook, and cannot differ from what runs.
"""

import dataclasses
import functools
import hashlib
import inspect
import re
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from glbjax._backend.compiling import tracing
from glbjax._backend.precision import numerics
from glbjax.engine.job import Job
from glbjax.results.provenance import version

_ADDRESS = re.compile(r"0x[0-9a-f]+")
# Names, and rules that are traced only under transformations, which hold file paths.
_IGNORED = {"name", "debug_info", "rule", "jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}


def digest(parts: Iterable[Any]) -> str:
    result = hashlib.sha256()
    for part in parts:
        if isinstance(part, jax.Array) and jax.dtypes.issubdtype(part.dtype, jax.dtypes.prng_key):
            part = jax.random.key_data(part)
        if hasattr(part, "__array__"):
            array = np.asarray(part)
            part = (array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest())
        result.update(repr(part).encode() + b"\0")
    return result.hexdigest()[:32]


def _of_parameter(value: Any, known: dict[int, str]) -> str:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        if id(value) not in known:
            known[id(value)] = digest([*getattr(value, "consts", ()), _of_jaxpr(getattr(value, "jaxpr", value), known)])
        return known[id(value)]
    if isinstance(value, tuple | list):
        return digest(_of_parameter(entry, known) for entry in value)
    if inspect.isfunction(callback := getattr(value, "callback_func", None)):
        code = callback.__code__
        return digest([code.co_code, code.co_names, _ADDRESS.sub("", repr(code.co_consts))])
    return digest([value]) if hasattr(value, "__array__") else _ADDRESS.sub("", repr(value))


def _of_jaxpr(jaxpr: Any, known: dict[int, str]) -> str:
    numbers: dict[Any, int] = {}

    def name(variable: Any) -> Any:
        if isinstance(variable, core.Literal):
            return digest([np.asarray(variable.val), str(variable.aval)])
        return numbers.setdefault(variable, len(numbers)), str(variable.aval)

    parts: list[Any] = [[name(variable) for variable in (*jaxpr.constvars, *jaxpr.invars)]]
    for step in jaxpr.eqns:
        parameters = {key: _of_parameter(value, known) for key, value in step.params.items() if key not in _IGNORED}
        parts.append((step.primitive.name, sorted(parameters.items()), list(map(name, (*step.invars, *step.outvars)))))
    return digest([*parts, list(map(name, jaxpr.outvars))])


@functools.lru_cache(maxsize=256)
def of_program(jaxpr: Any) -> str:
    return _of_parameter(jaxpr, {})


def _of_values(tree: Any) -> str:
    return digest([type(tree).__qualname__, *jax.tree.leaves(tree)])


def is_foreign(value: Any) -> bool:
    """Whether a configuration holds code from outside this package."""
    if isinstance(value, tuple):
        return any(map(is_foreign, value))
    if not dataclasses.is_dataclass(value):
        return callable(value)
    fields = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
    return not type(value).__module__.startswith("glbjax.") or is_foreign(fields)


def inputs(job: Job, rounds: np.ndarray, device: str) -> dict[str, str]:
    """A digest for each kind of input."""
    # A user's code may have a rule of its own for `vmap`.
    outline = job.programs.block_outline if is_foreign(job.given) else job.programs.outline
    with numerics(job.precision), tracing():
        traced = outline.trace(job.env, job.policy, job.plan)
    settings = job.settings._replace(block_size=None, precision=job.precision, jump=job.jumps)
    return {
        "settings": digest([settings, rounds]),
        "environment": _of_values(job.env),
        "policy": _of_values(job.policy),
        "libraries": digest([device, *map(version, ("glbjax", "jax", "jaxlib"))]),
        "code": digest([of_program(traced.jaxpr), job.lanes]),
    }
