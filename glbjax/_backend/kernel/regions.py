"""Walks the operations of a region, with its loops and branches, and decides what may be written in place."""

import collections
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from glbjax._backend.kernel import scalars
from glbjax._backend.kernel.arrays import Array, Formula, Registers, Stored, copied, in_registers, move, read_by
from glbjax._backend.kernel.code import Buffer, Code, is_small
from glbjax._backend.kernel.scalars import Scalar
from glbjax._backend.kernel.stablehlo import Operation, Region, Unsupported, Value

Rule = Callable[..., Array | list[Array]]
"""Takes a frame, an operation and the arrays of its operands, and gives those of its results."""

_DEEPEST = 100
"""A longer chain of formulas is cut, for the sake of Python's stack."""
_SLICE_SHARE = 8
"""A formula that is this much smaller than a buffer that it reads is stored, which leaves the buffer free to change."""


def _read_repeatedly(region: Region) -> set[Value]:
    """The values whose formula would be computed more than once for an entry."""
    readers = collections.defaultdict[Value, set[Any]](set)
    for place, value in enumerate(region.results):
        readers[value].add(place)
    repeated = set()
    for operation in reversed(region.operations):
        repeated.update(operation.captured)
        is_entrywise = operation.name in scalars.ENTRYWISE or operation.name in ("compare", "reshape")
        for place, value in enumerate(operation.operands):
            if is_entrywise and len(readers[operation.results[0]]) == 1:
                readers[value] |= readers[operation.results[0]]
            else:
                readers[value].add((operation, place))
            if _rereads(operation, place):
                repeated.add(value)
    return repeated | {value for value, own in readers.items() if len(own) > 1}


def _rereads(operation: Operation, place: int) -> bool:
    if operation.name == "while":
        return operation.passes_through(place)
    if operation.name in ("broadcast_in_dim", "gather"):
        return operation.results[0].size > operation.operands[place].size
    return operation.name in ("dot_general", "sort")


class Frame:
    """The translation of one region.

    Args:
        code: Where the statements go.
        rules: The rule of each operation.
        protected: The buffers that it must not change, since the code around it still needs them.
    """

    def __init__(self, code: Code, rules: Mapping[str, Rule], protected: frozenset[Buffer] = frozenset()) -> None:
        self.code = code
        self._rules = rules
        self._protected = protected
        self._live: dict[Value, Array] = {}
        """The values that a later operation reads."""
        self.captured: dict[Value, Array] = {}
        """What the regions of the present operation read from this one."""

    def run(self, region: Region, arguments: Sequence[Array], captured: Mapping[Value, Array]) -> list[Array]:
        """Writes the region's code, and gives its results."""
        given = {**captured, **dict(zip(region.arguments, arguments, strict=True))}
        self._live = {value: array for value, array in given.items() if value in region.last_uses}
        repeated = _read_repeatedly(region)
        for operation in region.operations:
            results = self._translate(operation, region)
            wanted = [value for value in operation.results if value in region.last_uses]
            self._live |= {value: results[value] for value in wanted}
            for value in wanted:
                self._live[value] = self._settle(self._live.pop(value), value in repeated)
        return [self._live[value] for value in region.results]

    def _translate(self, operation: Operation, region: Region) -> dict[Value, Array]:
        if operation.name not in self._rules:
            raise Unsupported(f"the operation {operation.name}, which JAX makes of a function in this code")
        operands = [self._live[value] for value in operation.operands]
        self.captured = {value: self._live[value] for value in operation.captured}
        for value in {*operation.operands, *operation.captured}:
            if region.last_uses[value] is operation:
                del self._live[value]
        results = self._rules[operation.name](self, operation, *operands)
        self.captured = {}
        return dict(zip(operation.results, results if isinstance(results, list) else [results], strict=True))

    def _settle(self, array: Array, is_read_repeatedly: bool) -> Array:
        """The array, computed now unless it is better left as a formula."""
        if not isinstance(array, Formula):
            return array
        if is_small(array.shape):
            return in_registers(array)
        is_slice = any(buffer.is_writable and buffer.size >= _SLICE_SHARE * array.size for buffer in array.reads)
        if is_slice or array.depth > _DEEPEST or (is_read_repeatedly and array.has_arithmetic):
            return self.claim(array)
        return array

    def inner(self, needed: Iterable[Array] = ()) -> "Frame":
        """A frame for a region of the present operation, which must also leave the `needed` arrays as they are."""
        return Frame(self.code, self._rules, self._busy(needed))

    def _busy(self, needed: Iterable[Array]) -> frozenset[Buffer]:
        return self._protected | read_by(self._live.values()) | read_by(needed)

    def claim(self, array: Array, needed: Iterable[Array] = ()) -> Stored:
        """The array in a buffer that may be changed. That is one which it reads, if nothing else still needs it."""
        free = array.reads - array.reads_elsewhere - self._busy([*needed, *self.captured.values()])
        for buffer in sorted(free, key=lambda one: (one.first, one.name)):
            if buffer.is_writable and buffer.size == array.size and buffer.dtype == array.dtype:
                return Stored(self.code, array.shape, buffer).fill(array)
        return copied(array)

    def claim_all(self, arrays: Sequence[Array], needed: Sequence[Array] = ()) -> list[Stored]:
        claimed: list[Stored] = []
        for place, array in enumerate(arrays):
            claimed.append(self.claim(array, [*needed, *claimed, *arrays[place + 1 :]]))
        return claimed

    def scalar_function(self, operation: Operation) -> Callable[..., list[Scalar]]:
        """An operation's one region, such as the sum of a reduction, as a function of scalars."""
        (region,) = operation.regions
        if region.captured and any(array.reads for array in self.captured.values()):
            raise Unsupported(f"a {operation.name} whose function reads an array from outside")
        captured = self.captured

        def call(*given: Scalar) -> list[Scalar]:
            arguments = [Registers(self.code, (), scalar.dtype, [scalar]) for scalar in given]
            results = Frame(self.code, self._rules).run(region, arguments, captured)
            return [result.at(()) for result in results]

        return call


class _Slots:
    """Where the results of a loop or of branches go: variables for the small ones, and buffers for the others."""

    def __init__(self, code: Code, values: list[Value]) -> None:
        self._code = code
        self._values = values
        small = [value for value in values if is_small(value.shape)]
        self._variables = code.variables([value.dtype for value in small for _ in range(value.size)])
        self.stored: list[Stored] | None = None

    def set(self, frame: Frame, arrays: list[Array], needed: Sequence[Array] = ()) -> None:
        """The first arrays that it is given choose the buffers, so that they need not be copied."""
        entries = [entry for array in arrays if is_small(array.shape) for entry in array.entries()]
        self._code.assign(self._variables, entries)
        large = [array for array in arrays if not is_small(array.shape)]
        if self.stored is None:
            self.stored = frame.claim_all(large, needed)
        else:
            move(self.stored, large)

    def get(self) -> list[Array]:
        entries = iter(self._code.values(self._variables))
        stored = iter(self.stored or [])
        arrays: list[Array] = []
        for value in self._values:
            if is_small(value.shape):
                arrays.append(Registers(self._code, value.shape, value.dtype, itertools.islice(entries, value.size)))
            else:
                arrays.append(next(stored))
        for array in self.stored or []:
            self._code.mention(array.buffer)
        return arrays


def while_loop(frame: Frame, operation: Operation, *operands: Array) -> list[Array]:
    condition, body = operation.regions
    changing = [place for place in range(len(operands)) if not operation.passes_through(place)]
    unchanged = [array for place, array in enumerate(operands) if place not in changing]
    unchanged += frame.captured.values()
    slots = _Slots(frame.code, [operation.results[place] for place in changing])
    slots.set(frame, [operands[place] for place in changing], unchanged)

    def carried() -> list[Array]:
        current = dict(zip(changing, slots.get(), strict=True))
        return [current.get(place, operand) for place, operand in enumerate(operands)]

    with frame.code.loop("while (true)"):
        arguments = carried()
        (goes_on,) = frame.inner([*unchanged, *arguments]).run(condition, arguments, frame.captured)
        frame.code.write(f"if (!{scalars.text(goes_on.at(()))}) break;")
        results = frame.inner(unchanged).run(body, arguments, frame.captured)
        slots.set(frame, [results[place] for place in changing])
    return carried()


def case(frame: Frame, operation: Operation, selector: Array) -> list[Array]:
    """A selector that is out of range takes the last branch."""
    code = frame.code
    number = scalars.text(selector.at(()))
    last = len(operation.regions) - 1
    slots = _Slots(code, operation.results)
    # The shortest branch comes first, since it is the likeliest to leave a buffer as it is.
    branches = sorted(enumerate(operation.regions), key=lambda pair: len(pair[1].operations))
    for turn, (place, branch) in enumerate(branches):
        test = f"{number} == {place}" if place < last else f"{number} < 0 || {number} >= {last}"
        opening = "" if turn == last else f"if ({test})"
        with code.scope(f"else {opening}" if turn else opening):
            slots.set(frame.inner(), frame.inner().run(branch, [], frame.captured))
    return slots.get()
