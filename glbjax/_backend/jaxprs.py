"""Looks inside a traced computation."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core
from jaxtyping import Array

_EVERY_ROW = "glbjax reads every row"


def _operations(traced: Any, seen: set[int]) -> Iterator[Any]:
    """Those of the computation and of all its parts. A part that is used twice is visited once."""
    for operation in getattr(traced, "jaxpr", traced).eqns:
        yield operation
        for part in jax.tree.leaves(list(operation.params.values())):
            if isinstance(part, core.Jaxpr | core.ClosedJaxpr) and id(part) not in seen:
                seen.add(id(part))
                yield from _operations(part, seen)


@functools.lru_cache(maxsize=256)
def calls_python(traced: Any) -> bool:
    """Whether it has a callback. A digest cannot see what a callback's closure holds."""
    names = {operation.primitive.name for operation in _operations(traced, set())}
    return any("callback" in name or "debug" in name for name in names)


def reads_from_python(traced: Any) -> bool:
    """Whether its results depend on a callback, as they do not on a print."""
    callbacks = (operation for operation in _operations(traced, set()) if "callback" in operation.primitive.name)
    return any(operation.outvars for operation in callbacks)


def every_row(size: Array) -> Array:
    """A row buffer's size, with a mark that says that no summary spares the code this many rows."""
    return checkpoint_name(size, _EVERY_ROW)


def reads_every_row(traced: Any) -> bool:
    """Whether it holds the mark of `every_row`."""
    return any(operation.params.get("name") == _EVERY_ROW for operation in _operations(traced, set()))


@functools.lru_cache(maxsize=256)
def value_sizes(traced: Any) -> frozenset[int]:
    """The bytes of each array that it computes, whether or not XLA will write that to memory."""
    results = (variable.aval for operation in _operations(traced, set()) for variable in operation.outvars)
    return frozenset(result.size * result.dtype.itemsize for result in results if hasattr(result, "dtype"))
