"""The record of how a Dataset was made, kept in its attributes."""

import dataclasses
import functools
import hashlib
import inspect
import json
import platform
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import jax
import numpy as np

from glbjax._backend import keys

_LIBRARIES = ("glbjax", "jax", "jaxlib", "equinox", "optax", "numpy", "xarray")
_INLINE_ENTRIES = 10_000


def describe(value: Any, public_only: bool = False) -> Any:
    """A configuration object as plain JSON data, in the form of a study file.

    With `public_only` it has only the fields whose names lack a leading underscore, as saved agents of format 1 do.
    """
    again = functools.partial(describe, public_only=public_only)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {"kind": _name(type(value))} | {
            name: again(getattr(value, name)) for name in _deciding(value, public_only)
        }
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = keys.to_numpy(value)
        if array.size <= _INLINE_ENTRIES:
            return again(array.tolist())
        return {"shape": array.shape, "dtype": str(array.dtype), "sha256": hashlib.sha256(array.tobytes()).hexdigest()}
    if isinstance(value, Mapping):
        return {str(key): again(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [again(entry) for entry in value]
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and np.isfinite(value)):
        return value
    return _name(value) if hasattr(value, "__qualname__") else repr(value)


def _deciding(value: Any, public_only: bool) -> list[str]:
    """The attributes that decide what an object does."""
    fields = [field.name for field in dataclasses.fields(value)]
    public = [name for name in fields if not name.startswith("_")]
    if public_only:
        return public
    if not type(value).__module__.startswith("glbjax."):
        return fields
    # A built-in class works out its private fields from its keywords, each of which can be read back.
    keywords = [name for name in inspect.signature(type(value).__init__).parameters if hasattr(value, name)]
    return list(dict.fromkeys(public + keywords))


def _name(definition: Any) -> str:
    module = getattr(definition, "__module__", None) or ""
    return definition.__qualname__ if module.startswith("glbjax.") else f"{module}.{definition.__qualname__}"


@functools.cache
def version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "unknown"


def provenance(
    envs: Mapping[str, Any], policies: Mapping[str, Any], settings: dict[str, Any], device: str
) -> dict[str, Any]:
    """The Dataset's attributes. Nested ones are JSON text, since netCDF attributes are flat."""
    configuration = {**settings, "environments": describe(envs), "policies": describe(policies)}
    versions = {"python": platform.python_version(), **{library: version(library) for library in _LIBRARIES}}
    return {
        "seed": settings["seed"],
        "device": device,
        "configuration": json.dumps(configuration),
        "versions": json.dumps(versions),
    }
