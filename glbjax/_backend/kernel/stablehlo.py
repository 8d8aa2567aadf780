"""Lowers a JAX function to StableHLO, and reads that into plain records with every call inlined."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import passmanager
from jax.extend.mlir.dialects import stablehlo

Shape = tuple[int, ...]

_DTYPES = {"i1": "bool", "f32": "float32", "f64": "float64"}
_DTYPES |= {f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
_DTYPES |= {f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)}
_IDENTITIES = ("stablehlo.optimization_barrier", "sdy.sharding_constraint")
# They write such functions as erf_inv and top_k out in simpler operations.
_PASSES = "builtin.module(func.func(stablehlo-legalize-composite-to-call,chlo-legalize-to-stablehlo),cse)"

stablehlo.register_stablehlo_passes()


class Unsupported(Exception):
    """The code has something that a kernel cannot do. The message says what."""


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """An array that is defined once. Two values are equal only if they are the same one."""

    shape: Shape
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclasses.dataclass(frozen=True, eq=False)
class Operation:
    name: str
    """Without its dialect, such as "add". A custom call has the name of its target."""
    operands: list[Value]
    results: list[Value]
    attributes: Any
    regions: list["Region"]

    @functools.cached_property
    def captured(self) -> list[Value]:
        """The values from outside that its regions read."""
        return list(dict.fromkeys(value for region in self.regions for value in region.captured))

    def integers(self, name: str) -> list[int]:
        return list(self.attributes[name])

    def constant(self, name: str) -> np.ndarray:
        return np.array(self.attributes[name])

    def is_set(self, name: str) -> bool:
        return name in self.attributes and bool(self.attributes[name].value)

    def passes_through(self, place: int) -> bool:
        """Whether a while loop leaves this operand as it is."""
        body = self.regions[1]
        return body.results[place] is body.arguments[place]


@dataclasses.dataclass(frozen=True, eq=False)
class Region:
    """A function, a branch, or the condition or the body of a loop."""

    arguments: list[Value]
    operations: list[Operation]
    results: list[Value]

    @functools.cached_property
    def last_uses(self) -> dict[Value, Operation | None]:
        """The last operation that reads each value. It is None for a result, which is needed to the end."""
        last: dict[Value, Operation | None] = {}
        for operation in self.operations:
            last |= dict.fromkeys(operation.operands + operation.captured, operation)
        return last | dict.fromkeys(self.results)

    @functools.cached_property
    def captured(self) -> list[Value]:
        defined = set(self.arguments).union(*(operation.results for operation in self.operations))
        return [value for value in self.last_uses if value not in defined]


def lowered(fn: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """The MLIR module of a function. It must outlive what `read` makes of it."""
    traced = jax.jit(fn, keep_unused=True).trace(*arguments)
    try:
        # For other platforms JAX calls LAPACK or cuSOLVER where for this one it has plain operations.
        module = traced.lower(lowering_platforms=("tpu",)).compiler_ir()
    except (NotImplementedError, ValueError) as error:
        raise Unsupported(f"an operation that only XLA has ({error})") from None
    passmanager.PassManager.parse(_PASSES, module.context).run(module.operation)
    return module


def read(module: Any) -> Region:
    """The main function of a module."""
    definitions = [one for one in module.body.operations if one.operation.name == "func.func"]
    functions = {one.attributes["sym_name"].value: one.regions[0].blocks[0] for one in definitions}
    return _region(functions["main"], {}, functions)


def _value(mlir_value: Any) -> Value:
    kind = mlir_value.type
    name = str(getattr(kind, "element_type", kind))
    if name not in _DTYPES:
        raise Unsupported(f"values of type {name}")
    if math.prod(kind.shape) >= 2**31:
        raise Unsupported(f"an array of shape {tuple(kind.shape)}")
    return Value(tuple(kind.shape), np.dtype(_DTYPES[name]))


def _region(block: Any, known: dict[Any, Value], functions: dict[str, Any]) -> Region:
    arguments = [_value(argument) for argument in block.arguments]
    known.update(zip(block.arguments, arguments, strict=True))
    operations: list[Operation] = []
    results = _append(block, known, functions, operations)
    return Region(arguments, operations, results)


def _append(block: Any, known: dict[Any, Value], functions: dict[str, Any], operations: list[Operation]) -> list[Value]:
    """Appends a block's operations, and returns its results. `known` maps MLIR's values to ours."""
    *steps, end = (step.operation for step in block.operations)
    for step in steps:
        operands = [known[operand] for operand in step.operands]
        if step.name in _IDENTITIES:
            results = operands
        elif step.name == "func.call":
            callee = functions[step.attributes["callee"].value]
            results = _append(callee, dict(zip(callee.arguments, operands, strict=True)), functions, operations)
        else:
            regions = [_region(region.blocks[0], known, functions) for region in step.regions]
            operation = Operation(_name(step), operands, list(map(_value, step.results)), step.attributes, regions)
            operations.append(operation)
            results = _forwarded(operation)
        known.update(zip(step.results, results, strict=True))
    return [known[operand] for operand in end.operands]


def _name(step: Any) -> str:
    if step.name == "stablehlo.custom_call":
        return step.attributes["call_target_name"].value
    return step.name.removeprefix("stablehlo.")


def _forwarded(operation: Operation) -> list[Value]:
    """Its results, with the operand itself in place of each that a loop does not change."""
    if operation.name != "while":
        return operation.results
    pairs = enumerate(zip(operation.operands, operation.results, strict=True))
    return [operand if operation.passes_through(place) else result for place, (operand, result) in pairs]
