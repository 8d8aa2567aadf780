"""Arithmetic that JAX lacks: a sum that does not drift, functions that vectorise, and a test for derivatives."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from glbjax._backend import machine


class RunningSum(NamedTuple):
    """Kahan's compensated sum."""

    value: Array
    excess: Array

    @staticmethod
    def zeros(shape: tuple[int, ...] = ()) -> "RunningSum":
        return RunningSum(jnp.zeros(shape), jnp.zeros(shape))

    def scaled(self, factor: ArrayLike) -> "RunningSum":
        return RunningSum(self.value * factor, self.excess * factor)

    def add(self, term: Array) -> "RunningSum":
        corrected = term - self.excess
        value = self.value + corrected
        return RunningSum(value, (value - self.value) - corrected)


_SHORT = 0.35
"""Below this size expm1 is its series. Above it, exp(x) - 1 loses under two bits."""
_EXPM1_SERIES = [1 / math.factorial(power) for power in range(13, 0, -1)]
_ATANH_SERIES = [2 / power for power in range(21, 0, -2)]
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_MANTISSA_BITS = 52


def _polynomial(coefficients: list[float], x: Array) -> Array:
    """Horner's rule, from the highest power down."""
    total = jnp.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@jax.custom_jvp
def _expm1(x: Array) -> Array:
    return jnp.where(jnp.abs(x) < _SHORT, x * _polynomial(_EXPM1_SERIES, x), jnp.exp(x) - 1)


@jax.custom_jvp
def _log1p(x: Array) -> Array:
    """With 1 + x = 2^k·m and m between √½ and √2, it is k·ln 2 + 2·atanh((m - 1)/(m + 1))."""
    bits = lax.bitcast_convert_type(1 + x, jnp.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = lax.bitcast_convert_type(bits - (exponent << _MANTISSA_BITS), jnp.float64)
    k = exponent.astype(jnp.int32).astype(jnp.float64)
    excess = jnp.where(k == 0, x, mantissa - 1)  # 1 + x has lost the last digits of a small x
    ratio = excess / (2 + excess)
    value = k * math.log(2) + ratio * _polynomial(_ATANH_SERIES, ratio * ratio)
    at_edge = jnp.where(x == -1, -jnp.inf, jnp.where(x > 0, x, jnp.nan))
    return jnp.where((x > -1) & (x < jnp.inf), value, at_edge)


_expm1.defjvps(lambda tangent, _, x: tangent * jnp.exp(x))
_log1p.defjvps(lambda tangent, _, x: tangent / (1 + x))


def _where_slow(own: Callable[[Array], Array], usual: Callable[[Array], Array]) -> Callable[[Array], Array]:
    def function(x: Array) -> Array:
        x = jnp.asarray(x)
        return own(x) if x.dtype == jnp.float64 and machine.platform() == machine.CPU else usual(x)

    return function


expm1 = _where_slow(_expm1, jnp.expm1)
log1p = _where_slow(_log1p, jnp.log1p)


@jax.custom_jvp
def _marker(tree: Any) -> Array:
    return jnp.zeros(())


@_marker.defjvp
def _marker_under_differentiation(trees: tuple[Any], tangents: tuple[Any]) -> tuple[Array, Array]:
    return jnp.ones(()), jnp.zeros(())


def is_differentiated(tree: Any) -> Array:
    """Whether a derivative is being taken of any of these arrays."""
    return _marker(tree) == 1
