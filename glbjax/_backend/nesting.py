"""Functions that users may call directly, or under their own `jit` and `vmap`."""

import functools
import os
import warnings
from collections.abc import Callable, MutableMapping
from importlib import metadata
from typing import Any

import cachetools
import jax
from jax import lax

from glbjax._backend import digests, machine
from glbjax._backend.compiling import SUMS_OPTION, tracing
from glbjax._backend.reusing import compiled_once
from glbjax.validation import is_traced

_FAULTY_JAXLIB = "0.10.2"
_KEPT_PROGRAMS = 16


@functools.cache
def warn_once_of_sums() -> None:
    """XLA's options cannot be set for a part of a user's own program, so the user must set this one."""
    if metadata.version("jaxlib") != _FAULTY_JAXLIB or machine.platform() != "cpu":
        return
    if SUMS_OPTION in os.environ.get("XLA_FLAGS", ""):
        return
    warnings.warn(
        f"under your own jit or vmap, jaxlib {_FAULTY_JAXLIB} can get large sums wrong on a CPU. Those of glbjax are "
        f'safe. To make yours safe too, set XLA_FLAGS="--{SUMS_OPTION}=" before JAX starts',
        stacklevel=4,
    )


def _is_staged() -> bool:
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

    def __call__(self, inputs: Any, static: Any) -> Any:
        jitted = self._jitted
        if digests.is_foreign(inputs):
            jitted = jax.jit(functools.partial(self._fn), static_argnums=1)
        if not _is_staged() and not is_traced(inputs):
            with tracing():
                closed = jax.make_jaxpr(jitted, static_argnums=1)(inputs, static)
                # A user's function may hold a value that is being traced.
                if not is_traced(closed.consts):
                    return compiled_once(jitted.trace(inputs, static), self.compiled)(inputs)
        warn_once_of_sums()
        return jitted(inputs, static)
