"""Operations on single numbers, as C++ with XLA's meaning. `helpers.h` has the functions and the names of the types."""

from typing import Any, NamedTuple

import numpy as np

from glbjax._backend.kernel.stablehlo import Unsupported

BOOL = np.dtype(bool)
INDEX = np.dtype(np.int32)


class Name(NamedTuple):
    """A constant of the C++ code, whose value is known only when that runs."""

    text: str
    dtype: np.dtype


Scalar = Name | np.generic

_COMPARISONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
_ANY_KIND = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _COMPARISONS.items()},
    "select": "{0} ? {1} : {2}",
    "maximum": "greater({0}, {1})",
    "minimum": "lesser({0}, {1})",
    "clamp": "lesser(greater({0}, {1}), {2})",
    "convert": "{type}({0})",
    "bitcast_convert": "bitcast<{type}>({0})",
}
_LOGIC = {"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}"}
_BOOLEAN = {**_LOGIC, "not": "!{0}", "add": "{0} | {1}", "multiply": "{0} & {1}"}
# Signed integers are added as unsigned ones, since C++ does not say what their overflow gives.
_INTEGER = {
    **_LOGIC,
    "not": "~{0}",
    "add": "{wide}({0}) + {wide}({1})",
    "subtract": "{wide}({0}) - {wide}({1})",
    "multiply": "{wide}({0}) * {wide}({1})",
    "negate": "0 - {wide}({0})",
    "abs": "{0} < 0 ? 0 - {wide}({0}) : {wide}({0})",
    "sign": "({0} > 0) - ({0} < 0)",
    "divide": "quotient({0}, {1})",
    "remainder": "modulus({0}, {1})",
    "shift_left": "{unsigned}({1}) < {bits} ? {wide}({0}) << {1} : 0",
    "shift_right_logical": "{unsigned}({1}) < {bits} ? {unsigned}({0}) >> {1} : 0",
    "shift_right_arithmetic": "int{bits}({0}) >> ({unsigned}({1}) < {bits} ? {1} : {bits} - 1)",
    "popcnt": "ones({unsigned}({0}))",
    "count_leading_zeros": "{bits} - bit_length({unsigned}({0}))",
}
_FLOAT = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negate": "-{0}",
    "abs": "fabs({0})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "remainder": "fmod({0}, {1})",
    "power": "pow({0}, {1})",
    "atan2": "atan2({0}, {1})",
    "rsqrt": "1 / sqrt({0})",
    "exponential": "exp({0})",
    "exponential_minus_one": "expm1({0})",
    "log_plus_one": "log1p({0})",
    "sine": "sin({0})",
    "cosine": "cos({0})",
    "round_nearest_afz": "round({0})",
    "round_nearest_even": "rint({0})",
    "is_finite": "is_finite({0})",
    "convert": "from_float<{type}>({0})",
    "total_order": "total_order(bitcast<int{bits}>({0}))",
    **{name: f"{name}({{0}})" for name in ("sqrt", "cbrt", "exp2", "log", "tan", "tanh", "floor", "ceil")},
}
_TEMPLATES = {"b": _ANY_KIND | _BOOLEAN, "i": _ANY_KIND | _INTEGER, "u": _ANY_KIND | _INTEGER, "f": _ANY_KIND | _FLOAT}
ENTRYWISE = frozenset().union(*_TEMPLATES.values())

_EXACT: dict[str, Any] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "convert": np.asarray,
}
"""What NumPy computes as XLA does, for integers and booleans."""
_NEUTRAL = {"add": 0, "multiply": 1, "or": 0}


def text(scalar: Scalar) -> str:
    """A scalar as a C++ expression of its own type."""
    if isinstance(scalar, Name):
        return scalar.text
    number = scalar.item()
    if scalar.dtype.kind != "f":
        return f"{scalar.dtype}({int(number)})" if abs(number) < 2**31 else f"{scalar.dtype}({number % 2**64}ULL)"
    if np.isfinite(number):
        return f"{scalar.dtype}({number!r})"
    return f"bitcast<{scalar.dtype}>({text(scalar.view(f'u{scalar.itemsize}'))})"


def folded(name: str, operands: tuple[Scalar, ...], dtype: np.dtype) -> Scalar | None:
    """The result, if it takes no code. This is what turns masks and constant indices into a choice of registers."""
    known = [operand for operand in operands if isinstance(operand, np.generic)]
    if name == "select" and isinstance(operands[0], np.generic):
        return operands[1] if operands[0] else operands[2]
    if name == "convert" and operands[0].dtype == dtype:
        return operands[0]
    if len(known) == len(operands) and name in _EXACT and known[0].dtype.kind != "f":
        return _EXACT[name](*known).astype(dtype)[()]
    if name in _NEUTRAL and (name, dtype.kind) != ("add", "f"):  # 0 + -0 is not -0
        for one, other in (operands, operands[::-1]):
            if isinstance(one, np.generic) and one == _NEUTRAL[name]:
                return other
    return None


def expression(name: str, operands: tuple[Scalar, ...], dtype: np.dtype) -> str:
    """The C++ of an operation whose result has this type."""
    given = operands[-1].dtype
    if name not in _TEMPLATES[given.kind]:
        raise Unsupported(f"the operation {name} on {given}")
    bits = 8 * given.itemsize
    types = {"type": dtype, "bits": bits, "unsigned": f"uint{bits}", "wide": f"uint{max(bits, 32)}"}
    return _TEMPLATES[given.kind][name].format(*map(text, operands), **types)
