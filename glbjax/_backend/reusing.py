"""Looks compiled code up by what was traced, so that it outlives JAX's caches and serves equal computations."""

from collections.abc import MutableMapping
from typing import Any

from glbjax._backend import digests, machine
from glbjax._backend.compiling import compiler_options


def compiled_once(traced: Any, cache: MutableMapping[Any, Any], optimised: bool = True) -> Any:
    """What `jax.jit(...).trace` gave, compiled for this machine, unless the cache holds the same computation."""
    options = compiler_options(machine.local_platform(), optimised)
    if traced.jaxpr.effects:  # no digest can tell two callbacks apart
        return traced.lower().compile(options)
    key = (digests.of_program(traced.jaxpr), traced.in_tree, traced.out_tree, machine.devices()[0])
    if key not in cache:
        cache[key] = traced.lower().compile(options)
    return cache[key]
