"""Puts the real fields of environments, policies and metrics into a run's precision."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from glbjax.errors import InputError
from glbjax.validation import is_traced

_NUMERIC = bool | int | float | np.ndarray | np.number | np.bool_ | jax.Array


def cast(configuration: Any, precision: str) -> Any:
    """The configuration with its real leaves as arrays in that precision, so that new values need no new trace."""
    real_fields = {field.name for field in dataclasses.fields(configuration) if field.type in (float, "float")}

    def one(path: Any, leaf: Any) -> Any:
        name = type(configuration).__name__ + jax.tree_util.keystr(path)
        if not isinstance(leaf, _NUMERIC):
            raise InputError(f"{name} is a {type(leaf).__name__}: declare it with eqx.field(static=True)")
        declared_real = len(path) == 1 and getattr(path[0], "name", None) in real_fields
        if declared_real or jnp.issubdtype(getattr(leaf, "dtype", type(leaf)), jnp.floating):
            return _real(name, leaf, precision)
        return leaf

    return jax.tree_util.tree_map_with_path(one, configuration)


def _real(name: str, leaf: Any, precision: str) -> Any:
    if is_traced(leaf):
        return leaf.astype(precision)
    given = np.asarray(leaf)
    advice = '; pass precision="float64"' if precision == "float32" else ""
    with np.errstate(over="ignore"):
        result = given.astype(precision)
    if (np.isinf(result) & np.isfinite(given.astype(float))).any():
        raise InputError(f"{name} is too large for {precision}{advice}")
    if given.ndim == 0 and given != 0 and abs(result) < np.finfo(precision).tiny:
        raise InputError(f"{name} is too small for {precision}{advice}")
    return result
