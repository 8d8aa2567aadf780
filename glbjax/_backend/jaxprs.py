"""Looks inside a traced computation."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core
from jaxtyping import Array

_EVERY_ROW = "glbjax reads every row"
_OUR_FOLDERS = (f"{Path(jax.__file__).parent}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}")


def _parts(operation: Any) -> list[Any]:
    parameters = jax.tree.leaves(list(operation.params.values()))
    return [part for part in parameters if isinstance(part, core.Jaxpr | core.ClosedJaxpr)]


def _operations(traced: Any, seen: set[int]) -> Iterator[Any]:
    """Those of the computation and of all its parts. A part that is used twice is visited once."""
    for operation in getattr(traced, "jaxpr", traced).eqns:
        yield operation
        for part in _parts(operation):
            if id(part) not in seen:
                seen.add(id(part))
                yield from _operations(part, seen)


@functools.lru_cache(maxsize=256)
def calls_python(traced: Any) -> bool:
    """Whether it has a callback. A digest cannot see what a callback's closure holds."""
    names = {operation.primitive.name for operation in _operations(traced, set())}
    return any("callback" in name or "debug" in name for name in names)


@functools.lru_cache(maxsize=256)
def reads_from_python(traced: Any) -> bool:
    """Whether its results depend on a callback, as they do not on a print."""
    callbacks = (operation for operation in _operations(traced, set()) if "callback" in operation.primitive.name)
    return any(operation.outvars for operation in callbacks)


def has_users_part(traced: Any) -> bool:
    """Whether a part of it, such as a `jit` or the body of a loop, is a user's function, whose trace JAX may keep."""
    for operation in _operations(traced, set()):
        for part in _parts(operation):
            _, _, place = getattr(part, "jaxpr", part).debug_info.func_src_info.partition(" at ")
            if place and not place.startswith(_OUR_FOLDERS):
                return True
    return False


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
