"""Writes the statements of a kernel, and finds room for its temporary arrays."""

import collections
import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from glbjax._backend.kernel import scalars
from glbjax._backend.kernel.scalars import Name, Scalar
from glbjax._backend.kernel.stablehlo import Shape

Position = int | str
"""A place along an axis: a number, or a C++ expression for one."""
Index = tuple[Position, ...]

LONGEST_UNROLLED = 12
_MOST_UNROLLED = 144


def is_small(shape: Shape) -> bool:
    """Whether loops over this shape are unrolled, so that such an array can stay in registers."""
    size = math.prod(shape)
    return size == 0 or (size <= _MOST_UNROLLED and max(shape, default=0) <= LONGEST_UNROLLED)


def offset(start: Position, position: Position, step: int = 1) -> Position:
    """start + position·step."""
    if isinstance(position, int):
        position *= step
    elif step != 1:
        position = f"({position} * {step})"
    if isinstance(start, int) and isinstance(position, int):
        return start + position
    if start == 0 or position == 0:
        return start or position
    return f"({start} + {position})"


def flat(index: Index, shape: Shape) -> Position:
    """The place of an entry in row-major order."""
    place: Position = 0
    for position, length in zip(index, shape, strict=True):
        place = offset(position, place, length)
    return place


@dataclasses.dataclass(eq=False)
class Buffer:
    """Memory for one array. It is in use from line `first` of the code to line `last`."""

    name: str
    dtype: np.dtype
    size: int
    first: int
    last: int
    is_writable: bool


class Code:
    """The body of a C++ function. Each number is a constant with a name of its own, and is computed once.

    Attributes:
        lines: The statements so far.
        temporaries: The buffers that need room in the workspace.
        tables: The buffers that hold the code's own constants, with their values.
        recent: The entries that were read since memory last changed, or the scope did.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.temporaries: list[Buffer] = []
        self.tables: dict[Buffer, np.ndarray] = {}
        self.recent: dict[Any, Scalar] = {}
        self._computed = collections.ChainMap[tuple[np.dtype, str], Name]()
        self._numbers = itertools.count()

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def buffer(self, dtype: np.dtype, size: int, is_writable: bool = True) -> Buffer:
        return Buffer(self.name("m"), dtype, size, len(self.lines), len(self.lines), is_writable)

    def table(self, values: np.ndarray) -> Buffer:
        """A buffer that holds these constants."""
        buffer = self.buffer(values.dtype, values.size, is_writable=False)
        self.tables[buffer] = values
        return buffer

    def mention(self, buffer: Buffer) -> str:
        """A buffer's name, for the next statement."""
        buffer.last = len(self.lines)
        return buffer.name

    def write(self, statement: str) -> None:
        """Adds a statement that may change memory."""
        self.lines.append(statement)
        self.recent.clear()

    def snapshot(self, dtype: np.dtype, expression: str) -> Name:
        """The present value of an expression that reads memory or a variable."""
        name = self.name("v")
        self.lines.append(f"const {dtype} {name} = {expression};")
        return Name(name, dtype)

    def compute(self, dtype: np.dtype, expression: str) -> Name:
        """The value of an expression of constants."""
        if (dtype, expression) not in self._computed:
            self._computed[dtype, expression] = self.snapshot(dtype, expression)
        return self._computed[dtype, expression]

    def apply(self, name: str, *operands: Scalar, dtype: np.dtype | None = None) -> Scalar:
        """An operation of `scalars`. By default its result has the type of its last operand."""
        dtype = operands[-1].dtype if dtype is None else dtype
        known = scalars.folded(name, operands, dtype)
        return self.compute(dtype, scalars.expression(name, operands, dtype)) if known is None else known

    def variables(self, dtypes: Sequence[np.dtype]) -> list[Name]:
        variables = [Name(self.name("x"), dtype) for dtype in dtypes]
        self.lines += [f"{variable.dtype} {variable.text};" for variable in variables]
        return variables

    def assign(self, variables: list[Name], values: Sequence[Scalar]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.lines.append(f"{variable.text} = {scalars.text(value)};")

    def values(self, variables: list[Name]) -> list[Scalar]:
        return [self.snapshot(variable.dtype, variable.text) for variable in variables]

    @contextlib.contextmanager
    def scope(self, opening: str, closing: str = "}") -> Iterator[None]:
        """Statements between braces. They may run several times, so what they read from outside is kept to the end."""
        start = len(self.lines)
        self.write(opening + " {")
        self._computed = self._computed.new_child()
        yield
        self._computed = self._computed.parents
        for buffer in self.temporaries:
            if buffer.first <= start <= buffer.last:
                buffer.last = len(self.lines)
        self.write(closing)

    def loop(self, opening: str) -> contextlib.AbstractContextManager[None]:
        """The scope of a loop. Left to unroll them, NVRTC takes twice the registers and twice the time."""
        self.lines.append("#pragma unroll 1")
        return self.scope(opening)

    def fold(
        self, shape: Shape, state: list[Scalar], step: Callable[[Index, list[Scalar]], list[Scalar]]
    ) -> list[Scalar]:
        """The state after `step` has seen each index. Long axes become loops, and the rest is unrolled."""
        if is_small(shape):
            for index in np.ndindex(shape):
                state = step(index, state)
            return state
        axis = shape.index(max(shape))
        counter = self.name("i")

        def inner_step(index: Index, so_far: list[Scalar]) -> list[Scalar]:
            return step((*index[:axis], counter, *index[axis:]), so_far)

        variables = self.variables([scalar.dtype for scalar in state])
        self.assign(variables, state)
        with self.loop(f"for (int {counter} = 0; {counter} < {shape[axis]}; ++{counter})"):
            rest = shape[:axis] + shape[axis + 1 :]
            self.assign(variables, self.fold(rest, self.values(variables), inner_step))
        return self.values(variables)

    def each(self, shape: Shape, visit: Callable[[Index], None]) -> None:
        """Calls `visit` for each index."""

        def step(index: Index, _: list[Scalar]) -> list[Scalar]:
            visit(index)
            return []

        self.fold(shape, [], step)

    def workspace(self) -> dict[Buffer, int]:
        """Where each temporary starts, among those of its type. It takes the first gap that is free while it lives."""
        starts: dict[Buffer, int] = {}
        for buffer in sorted(self.temporaries, key=lambda one: -one.size):
            same_type = (other for other in starts if other.dtype == buffer.dtype)
            neighbours = [other for other in same_type if other.first <= buffer.last and buffer.first <= other.last]
            start = 0
            for other in sorted(neighbours, key=starts.__getitem__):
                if starts[other] < start + buffer.size:
                    start = max(start, starts[other] + other.size)
            starts[buffer] = start
        return starts
