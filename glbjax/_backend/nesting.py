"""Functions that users may call directly, or under their own `jit` and `vmap`."""

import contextlib
import functools
from collections.abc import Callable, MutableMapping
from typing import Any

import cachetools
import jax
from jax import lax

from glbjax._backend import digests, faulty_sums, machine
from glbjax._backend.compiling import afresh, tracing
from glbjax._backend.jaxprs import has_users_part
from glbjax._backend.reusing import compiled_once
from glbjax.errors import InputError
from glbjax.validation import is_traced

_KEPT_PROGRAMS = 16


def is_staged() -> bool:
    """Whether operations are being recorded, as under `jit`, and not run."""
    return is_traced(lax.add(0, 0))


class Nestable:
    """`jax.jit` of `fn(inputs, static)`, with our compiler options wherever they can be given.

    JAX keys its caches on classes, and so would miss a user's redefined helper or global. Inputs that hold a user's
    code are therefore traced at every call, and compiled code is looked up by what was traced.
    """

    def __init__(self, fn: Callable[[Any, Any], Any]) -> None:
        self._fn = fn
        self._jitted = jax.jit(fn, static_argnums=1)
        self.compiled: MutableMapping[Any, Any] = cachetools.LRUCache(_KEPT_PROGRAMS)

    def __call__(self, inputs: Any, static: Any, has_own_family: bool) -> Any:
        """`has_own_family` says that the solvers' cached traces may hold a user's code."""
        is_foreign = digests.is_foreign(inputs)
        jitted = jax.jit(functools.partial(self._fn), static_argnums=1) if is_foreign else self._jitted
        is_called_directly = not is_staged() and not is_traced(inputs)
        with tracing() if is_called_directly else contextlib.nullcontext():
            closed = jax.make_jaxpr(jitted, static_argnums=1)(inputs, static)

        with afresh(has_own_family or (is_foreign and has_users_part(closed))):
            # A user's function may hold a value that is being traced.
            if is_called_directly and not is_traced(closed.consts):
                with tracing():
                    return compiled_once(jitted.trace(inputs, static), self.compiled)(inputs)
            if is_foreign and machine.platform() == machine.CPU and not faulty_sums.ARE_RIGHT:
                raise InputError(faulty_sums.ADVICE)
            return jitted(inputs, static)
