"""Checks of users' input. They run on the host, and each message names the argument and its value."""

import math
import reprlib
import sys
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from glbjax.errors import InputError, suggestion

_HUGE = sys.float_info.max


def is_traced(tree: Any) -> bool:
    """Whether any leaf is being traced by `jit` or `vmap`, so that its value cannot be checked."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _traced(name: str, value: Any, axes: tuple[str, ...]) -> jax.Array:
    result = jnp.asarray(value, float)
    if result.ndim != len(axes):
        raise InputError(f"{name} must have {len(axes)} dimension(s), got shape {result.shape}")
    return result


def _scalar(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) == () else value


def real(
    name: str, value: Any, *, minimum: float = -math.inf, strict: bool = False, maximum: float = math.inf
) -> float:
    """`value` as a finite Python float, so that 1, 1.0 and np.float64(1) share one trace.

    A traced number passes unchecked.
    """
    if isinstance(value, jax.core.Tracer):
        return _traced(name, value, ())  # type: ignore[return-value]
    value = _scalar(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not -_HUGE <= value <= _HUGE:
        raise InputError(f"{name} must be a finite number, got {reprlib.repr(value)}")
    number = float(value)
    if strict and number <= minimum:
        raise InputError(f"{name} must be greater than {minimum:g}, got {value}")
    if number < minimum:
        raise InputError(f"{name} must be at least {minimum:g}, got {value}")
    if number > maximum:
        raise InputError(f"{name} must be at most {maximum:g}, got {value}")
    return number


def probability(name: str, value: Any) -> float:
    """`value` as a float strictly between 0 and 1."""
    number = real(name, value)
    if not is_traced(number) and not 0 < number < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, got {value}")
    return number


def integer(name: str, value: Any, *, minimum: int, maximum: int = 2**31 - 2) -> int:
    """`value` as a Python int. A float such as 1e4 is accepted if it is whole."""
    if isinstance(value, jax.core.Tracer):
        raise InputError(f"{name} is a whole number that shapes the run, so it cannot be traced by jit or vmap")
    value = _scalar(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int):
        raise InputError(f"{name} must be a whole number, got {reprlib.repr(value)}")
    if not minimum <= value <= maximum:
        raise InputError(f"{name} must be between {minimum:,} and {maximum:,}, got {reprlib.repr(value)}")
    return value


def seed(name: str, value: Any) -> int:
    """`value` as a root seed, or as the number of a run."""
    return integer(name, value, minimum=0, maximum=2**32 - 1)


def flag(name: str, value: Any) -> bool:
    """`value` as a Python bool."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be true or false, got {reprlib.repr(value)}")
    return bool(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """`value`, if it is one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise InputError(f"unknown {name} {reprlib.repr(value)}. {suggestion(value, options)}")
    return value


def array(name: str, value: Any, axes: tuple[str, ...], *, empty: bool = False) -> np.ndarray:
    """A read-only float64 copy of `value`, finite, with one dimension for each name in `axes`.

    With `empty`, the first axis may have length 0. A traced array stays one, and only its dimensions are checked.
    """
    if is_traced(value):
        return _traced(name, value, axes)  # type: ignore[return-value]
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        result = np.ma.array(value, dtype=np.float64, copy=True).filled(np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers ({error})") from None
    if result.ndim != len(axes):
        raise InputError(f"{name} must have {len(axes)} dimension(s), ({', '.join(axes)}), got shape {result.shape}")
    required = result.shape[1:] if empty else result.shape
    if 0 in required:
        raise InputError(f"{name} is empty: it has shape {result.shape}")
    finite = np.isfinite(result)
    if not finite.all():
        where = np.unravel_index(finite.argmin(), result.shape)
        place = ", ".join(f"{axis} {index}" for axis, index in zip(axes, where, strict=True))
        raise InputError(f"{name} holds {result[where]} at {place} (counting from 0); every entry must be finite")
    result = np.asarray(result)
    result.flags.writeable = False
    return result


def rounds(name: str, value: Any, last: int) -> np.ndarray:
    """`value` as a float array of whole rounds."""
    found = array(name, value, ("entry",))
    bad = (found < 1) | (found > last) | (found != found.round())
    if bad.any():
        raise InputError(f"{name} must hold whole rounds from 1 to {last:,}, got {found[bad.argmax()]:g}")
    return found


def mask(name: str, value: Any, length: int) -> jax.Array:
    """`value` as booleans, one for each of `length` arms, of which some must be true unless it is traced."""
    result = jnp.asarray(value) if is_traced(value) else np.asarray(value)
    # Numbers are refused, since [0, 1] could as well be the indices of two arms.
    if result.dtype != bool or result.shape != (length,):
        raise InputError(
            f"{name} must be True or False for each of the {length:,} arms, got {result.dtype} values of shape "
            f"{result.shape}"
        )
    if not is_traced(result) and not result.any():
        raise InputError(f"{name} is False for every arm, so there is nothing to choose")
    return jnp.asarray(result)


def rank(rows: np.ndarray) -> int:
    """The dimension of the rows' span, whatever the units of the columns. Traced rows count as independent."""
    if is_traced(rows):
        return min(rows.shape)
    if rows.size == 0:
        return 0
    scale = np.abs(rows).max(axis=0)
    return int(np.linalg.matrix_rank(rows / np.where(scale > 0, scale, 1)))
