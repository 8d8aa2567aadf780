"""The three ways in which a kernel holds an array: in registers, in memory, or as a formula for its entries."""

import abc
import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from glbjax._backend.kernel import scalars
from glbjax._backend.kernel.code import Buffer, Code, Index, Position, flat, is_small
from glbjax._backend.kernel.scalars import BOOL, Scalar
from glbjax._backend.kernel.stablehlo import Shape


class Array(abc.ABC):
    """An array of the kernel.

    Attributes:
        reads: The buffers that must not change while it is needed.
        reads_elsewhere: Those of them in which an entry may read another place than its own.
        has_arithmetic: Whether reading an entry costs more than a load.
        depth: How many formulas lie between it and a register or memory.
    """

    reads = frozenset[Buffer]()
    reads_elsewhere = frozenset[Buffer]()
    has_arithmetic = False
    depth = 0

    def __init__(self, code: Code, shape: Shape, dtype: np.dtype) -> None:
        self.code = code
        self.shape = shape
        self.dtype = dtype
        self.size = math.prod(shape)

    @abc.abstractmethod
    def at(self, index: Index) -> Scalar:
        """An entry. The index must be in range."""

    def entries(self) -> list[Scalar]:
        return [self.at(index) for index in np.ndindex(self.shape)]


class Registers(Array):
    """A small array, with a scalar for each entry. A place that is not known in advance takes a chain of selects."""

    def __init__(self, code: Code, shape: Shape, dtype: np.dtype, entries: Iterable[Scalar]) -> None:
        super().__init__(code, shape, dtype)
        self._entries: dict[Index, Scalar] = dict(zip(np.ndindex(shape), entries, strict=True))

    def _candidates(self, index: Index) -> list[tuple[Index, Scalar]]:
        """Each entry that the index may mean, with the condition that it does."""
        candidates: list[tuple[Index, Scalar]] = [((), np.True_)]
        for position, length in zip(index, self.shape, strict=True):
            options = self._options(position, length)
            candidates = [
                ((*start, number), self.code.apply("multiply", so_far, is_meant))
                for start, so_far in candidates
                for number, is_meant in options
            ]
        return candidates

    def _options(self, position: Position, length: int) -> list[tuple[int, Scalar]]:
        if isinstance(position, int):
            return [(position, np.True_)]
        return [(number, self.code.compute(BOOL, f"{position} == {number}")) for number in range(length)]

    def at(self, index: Index) -> Scalar:
        if index in self._entries:
            return self._entries[index]
        (first, _), *others = self._candidates(index)
        chosen = self._entries[first]
        for candidate, is_meant in others:
            chosen = self.code.apply("select", is_meant, self._entries[candidate], chosen)
        return chosen

    def put(self, index: Index, value: Scalar, where: Scalar = np.True_) -> None:
        """Sets an entry. No loop may have opened since the array was made."""
        for candidate, is_meant in self._candidates(index):
            is_set = self.code.apply("multiply", where, is_meant)
            self._entries[candidate] = self.code.apply("select", is_set, value, self._entries[candidate])


class Stored(Array):
    """An array in a buffer, in row-major order."""

    def __init__(self, code: Code, shape: Shape, buffer: Buffer) -> None:
        super().__init__(code, shape, buffer.dtype)
        self.buffer = buffer
        self.reads = frozenset([buffer])

    def at(self, index: Index) -> Scalar:
        entry = f"{self.code.mention(self.buffer)}[{flat(index, self.shape)}]"
        if entry not in self.code.recent:
            self.code.recent[entry] = self.code.snapshot(self.dtype, entry)
        return self.code.recent[entry]

    def put(self, index: Index, value: Scalar, where: Scalar = np.True_) -> None:
        assignment = f"{self.code.mention(self.buffer)}[{flat(index, self.shape)}] = {scalars.text(value)};"
        self.code.write(assignment if where is np.True_ else f"if ({scalars.text(where)}) {assignment}")

    def holds(self, array: Array) -> bool:
        return isinstance(array, Stored) and array.buffer is self.buffer

    def fill(self, source: Array) -> "Stored":
        """Writes an array of the same shape into it."""
        if not self.holds(source):
            self.code.each(self.shape, lambda index: self.put(index, source.at(index)))
        return self

    def pointer(self, index: Index = ()) -> str:
        """The C++ for where the part with these leading indices starts."""
        start = flat(index + (0,) * (len(self.shape) - len(index)), self.shape)
        return f"{self.code.mention(self.buffer)} + {start}"


class Formula(Array):
    """An array that is computed where it is read, so that a chain of operations is one loop and needs no memory.

    Args:
        entry: Gives the entry at an index.
        sources: The arrays that `entry` reads.
        in_step: Whether it reads them only at the same place in row-major order.
        has_arithmetic: Whether `entry` does more than read them.
    """

    def __init__(
        self,
        code: Code,
        shape: Shape,
        dtype: np.dtype,
        entry: Callable[[Index], Scalar],
        sources: Sequence[Array] = (),
        in_step: bool = False,
        has_arithmetic: bool = False,
    ) -> None:
        super().__init__(code, shape, dtype)
        self._entry = entry
        self.reads = read_by(sources)
        self.reads_elsewhere = self.reads
        if in_step:
            parts = (source.reads_elsewhere if source.size == self.size else source.reads for source in sources)
            self.reads_elsewhere = functools.reduce(frozenset.union, parts, frozenset[Buffer]())
        self.has_arithmetic = has_arithmetic or any(source.has_arithmetic for source in sources)
        self.depth = 1 + max((source.depth for source in sources), default=0)

    def at(self, index: Index) -> Scalar:
        if (self, index) not in self.code.recent:
            self.code.recent[self, index] = self._entry(index)
        return self.code.recent[self, index]


def read_by(arrays: Iterable[Array]) -> frozenset[Buffer]:
    return frozenset[Buffer]().union(*(array.reads for array in arrays))


def temporary(code: Code, shape: Shape, dtype: np.dtype) -> Stored:
    """A new array in the workspace."""
    buffer = code.buffer(dtype, math.prod(shape))
    code.temporaries.append(buffer)
    return Stored(code, shape, buffer)


def blank(code: Code, shape: Shape, dtype: np.dtype) -> Registers | Stored:
    """A new array, whose entries are still to be put."""
    if is_small(shape):
        return Registers(code, shape, dtype, np.zeros(math.prod(shape), dtype))
    return temporary(code, shape, dtype)


def in_registers(array: Array) -> Registers:
    return Registers(array.code, array.shape, array.dtype, array.entries())


def copied(array: Array) -> Stored:
    return temporary(array.code, array.shape, array.dtype).fill(array)


def move(targets: Sequence[Stored], sources: Sequence[Array]) -> None:
    """Fills each target from its source as if all at once, though a source may read any target."""
    overwritten: set[Buffer] = set()
    safe = []
    for target, source in zip(targets, sources, strict=True):
        is_at_risk = bool(source.reads & overwritten) or target.buffer in source.reads_elsewhere
        safe.append(copied(source) if is_at_risk else source)
        if not target.holds(source):
            overwritten.add(target.buffer)
    for target, source in zip(targets, safe, strict=True):
        target.fill(source)
