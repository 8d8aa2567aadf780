"""Digests of values, and of the computation that JAX traces from some code.

Unlike the text of a class, the traced computation covers its helpers and the globals that it reads, works in a
notebook, and cannot differ from what runs. Unlike its lowered text, it does not depend on what JAX has cached.
"""

import dataclasses
import functools
import hashlib
import inspect
import os
import re
import sys
import sysconfig
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import core

_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")
# Names, and rules that are traced only under transformations, which hold file paths.
_IGNORED = {"name", "debug_info", "rule", "jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}
_KNOWN = weakref.WeakKeyDictionary[Any, str]()
"""Programs have most of their parts in common, so each part's digest is kept for as long as JAX keeps the part."""


_NAMES = weakref.WeakKeyDictionary[Any, list[str]]()


def digest(parts: Iterable[Any]) -> str:
    """A digest of arrays, and of anything else by its `repr`."""
    result = hashlib.sha256()
    for part in parts:
        if hasattr(part, "__array__"):
            is_key = isinstance(part, jax.Array) and jax.dtypes.issubdtype(part.dtype, jax.dtypes.prng_key)
            array = np.asarray(jax.random.key_data(part) if is_key else part)
            part = (array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest())
        result.update(repr(part).encode() + b"\0")
    return result.hexdigest()[:32]


def _of_parameter(value: Any) -> str:
    if value is None or type(value) in (int, bool, str):
        return repr(value)
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        return of_program(value)
    if isinstance(value, tuple | list):
        return f"({','.join(map(_of_parameter, value))})"
    callback = getattr(value, "callback_func", None)
    if inspect.isfunction(callback):
        code = callback.__code__
        return digest([code.co_code, code.co_names, _ADDRESS.sub("", repr(code.co_consts))])
    if hasattr(value, "__array__") and not isinstance(value, type):
        return digest([value])
    return _ADDRESS.sub("", repr(value))


_of_type = functools.lru_cache(4096)(str)


def _of_jaxpr(jaxpr: Any) -> str:
    numbers: dict[Any, int] = {}

    def name(variable: Any) -> Any:
        if isinstance(variable, core.Literal):
            return np.asarray(variable.val).tobytes(), _of_type(variable.aval)
        return numbers.setdefault(variable, len(numbers)), _of_type(variable.aval)

    parts: list[Any] = [[name(variable) for variable in (*jaxpr.constvars, *jaxpr.invars)]]
    for step in jaxpr.eqns:
        parameters = {key: _of_parameter(value) for key, value in step.params.items() if key not in _IGNORED}
        variables = [name(variable) for variable in (*step.invars, *step.outvars)]
        parts.append((step.primitive.name, sorted(parameters.items()), variables))
    parts.append([name(variable) for variable in jaxpr.outvars])
    return digest([parts])


def of_program(jaxpr: Any) -> str:
    """A digest of a traced computation, with its constants."""
    if jaxpr not in _KNOWN:
        constants = getattr(jaxpr, "consts", ())
        _KNOWN[jaxpr] = digest([*constants, _of_jaxpr(getattr(jaxpr, "jaxpr", jaxpr))])
    return _KNOWN[jaxpr]


def has_users_class(value: Any) -> bool:
    """Whether it is a dataclass, as policies and histories are, from outside this package."""
    return dataclasses.is_dataclass(value) and not type(value).__module__.startswith("glbjax.")


def is_foreign(value: Any) -> bool:
    """Whether a configuration holds code from outside this package, which may change while the process runs."""
    if isinstance(value, dict):
        return any(is_foreign(entry) for entry in value.values())
    if isinstance(value, tuple):
        return any(is_foreign(entry) for entry in value)
    if not dataclasses.is_dataclass(value):
        return callable(value)
    if has_users_class(value):
        return True
    return any(is_foreign(getattr(value, field.name)) for field in dataclasses.fields(value))


_PACKAGE = Path(__file__).parents[1]
OUR_FOLDERS = (f"{Path(jax.__file__).parent}{os.sep}", f"{_PACKAGE}{os.sep}")
LIBRARY_FOLDERS = (*OUR_FOLDERS, *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen")


def _files() -> list[tuple[str, int, int]]:
    statuses = {str(path): path.stat() for path in _PACKAGE.rglob("*.py")}
    return sorted((path, status.st_size, status.st_mtime_ns) for path, status in statuses.items())


_FILES = _files()
_WRAPPED = {"property": "fget", "staticmethod": "__func__", "classmethod": "__func__", "partial": "func"}
"""By the name of its type, where a wrapper keeps its function."""


_TRACED = (
    *("_backend.arithmetic", "_backend.batching", "_backend.keys", "applied.logs", "confidence", "design", "envs"),
    *("families", "metrics", "policies", "protocol", "rounds", "solvers"),
)
"""The modules whose code can be part of a trace."""
_FIRST_SEEN: dict[str, Any] = {}


def _members() -> Iterator[tuple[str, Any]]:
    """All that those modules and their classes hold now, by name."""
    for module in sorted(name for name in list(sys.modules) if name.startswith("glbjax.")):
        if not module.removeprefix("glbjax.").startswith(_TRACED):
            continue
        for name, value in list(vars(sys.modules[module]).items()):
            yield f"{module}.{name}", value
            if isinstance(value, type) and value.__module__ == module:
                yield from ((f"{module}.{name}.{inner}", member) for inner, member in list(vars(value).items()))


def of_package() -> str | None:
    """A digest of the package's own code. None while any of that is not what it was: a file, a function or a number."""
    found: dict[str, Any] = {}
    for name, value in _members():
        if attribute := _WRAPPED.get(type(value).__name__):
            value = getattr(value, attribute)
        if inspect.isfunction(value) and not name.endswith("__"):
            if not value.__code__.co_filename.startswith(LIBRARY_FOLDERS):
                return None
            found[name] = (value.__code__.co_filename, value.__code__.co_firstlineno)
        elif isinstance(value, int | float | type):
            found[name] = repr(value)
        elif callable(value):
            found[name] = repr(type(value))
    is_changed = [_FIRST_SEEN.setdefault(name, value) != value for name, value in found.items()]
    return None if any(is_changed) or _files() != _FILES else digest([_FILES, found])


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


def size_of(traced: Any) -> int:
    """The operations in it and in its parts."""
    return len(_names(traced))


def _names(traced: Any) -> list[str]:
    if traced not in _NAMES:
        _NAMES[traced] = [operation.primitive.name for operation in _operations(traced, set())]
    return _NAMES[traced]


def calls_python(traced: Any) -> bool:
    """Whether it has a callback. A digest cannot see what a callback's closure holds."""
    return any("callback" in name or "debug" in name for name in set(_names(traced)))


def reads_from_python(traced: Any) -> bool:
    """Whether its results depend on a callback, as they do not on a print."""
    callbacks = (operation for operation in _operations(traced, set()) if "callback" in operation.primitive.name)
    return calls_python(traced) and any(operation.outvars for operation in callbacks)


def has_users_part(traced: Any) -> bool:
    """Whether a part of it, such as a `jit` or the body of a loop, is a user's function, whose trace JAX may keep."""
    for operation in _operations(traced, set()):
        for part in _parts(operation):
            name, _, place = getattr(part, "jaxpr", part).debug_info.func_src_info.partition(" at ")
            is_users_object = operation.primitive.name == "jit" and name.startswith("<unknown")
            if is_users_object or (place and not place.startswith(OUR_FOLDERS)):
                return True
    return False


def value_sizes(traced: Any) -> frozenset[int]:
    """The bytes of each array that it computes, whether or not XLA will write that to memory."""
    results = (variable.aval for operation in _operations(traced, set()) for variable in operation.outvars)
    return frozenset(result.size * result.dtype.itemsize for result in results if hasattr(result, "dtype"))
