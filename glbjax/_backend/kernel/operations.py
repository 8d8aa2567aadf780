"""The rule of each StableHLO operation. Most give a formula, which `regions` computes at once or leaves for later."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from jax.extend.mlir.dialects import stablehlo

from glbjax._backend.kernel import linalg, regions, scalars
from glbjax._backend.kernel.arrays import Array, Formula, Registers, Stored, blank, copied, in_registers, temporary
from glbjax._backend.kernel.code import Code, Index, Position, flat, is_small, offset
from glbjax._backend.kernel.regions import Frame, Rule
from glbjax._backend.kernel.scalars import BOOL, INDEX, Name, Scalar
from glbjax._backend.kernel.stablehlo import Operation, Shape, Unsupported

_LONG_SUM = 256
"""A longer sum of float32 is kept in float64. Added one by one in float32, it would drift where XLA's does not."""


def _formula(
    frame: Frame, operation: Operation, entry: Callable[[Index], Scalar], *sources: Array, **kinds: bool
) -> Formula:
    result = operation.results[0]
    return Formula(frame.code, result.shape, result.dtype, entry, sources, **kinds)


def _pick(values: Sequence[Position], axes: Sequence[int]) -> tuple:
    return tuple(values[axis] for axis in axes)


def _others(rank: int, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def _placed(axes: Sequence[int], positions: Sequence[Position]) -> Index:
    """The index that has each of these positions on its axis."""
    on_axis = dict(zip(axes, positions, strict=True))
    return tuple(on_axis[axis] for axis in range(len(axes)))


def _shifted(index: Index, starts: Sequence[Position]) -> Index:
    return tuple(map(offset, starts, index))


def _clamped(code: Code, start: Scalar, last: int) -> Position:
    """A computed position, brought into the range from 0 to `last`."""
    if isinstance(start, np.generic):
        return min(max(start.item(), 0), last)
    return 0 if last == 0 else code.compute(INDEX, f"clamped({start.text}, {last})").text


def _is_within(code: Code, start: Scalar, last: int) -> Scalar:
    if isinstance(start, np.generic):
        return np.bool_(0 <= start.item() <= last)
    return code.compute(BOOL, f"uint64({start.text}) <= {last}")


# Entry by entry


def _entrywise(frame: Frame, operation: Operation, *operands: Array, name: str | None = None) -> Array:
    result = operation.results[0]
    if operation.name == "bitcast_convert" and operands[0].dtype.itemsize != result.dtype.itemsize:
        raise Unsupported("a bitcast between types of different sizes")

    def entry(index: Index) -> Scalar:
        # The condition of a select and the bounds of a clamp may be single numbers.
        given = [operand.at(index if operand.shape else ()) for operand in operands]
        return frame.code.apply(name or operation.name, *given, dtype=result.dtype)

    return _formula(frame, operation, entry, *operands, in_step=True, has_arithmetic=True)


def _compare(frame: Frame, operation: Operation, *operands: Array) -> Array:
    attributes = operation.attributes
    direction = stablehlo.ComparisonDirectionAttr(attributes["comparison_direction"]).value
    if "compare_type" in attributes and stablehlo.ComparisonTypeAttr(attributes["compare_type"]).value == "TOTALORDER":
        operands = tuple(_converted(one, np.dtype(f"i{one.dtype.itemsize}"), "total_order") for one in operands)
    return _entrywise(frame, operation, *operands, name=direction)


def _converted(array: Array, dtype: np.dtype, name: str = "convert") -> Array:
    def entry(index: Index) -> Scalar:
        return array.code.apply(name, array.at(index), dtype=dtype)

    return Formula(array.code, array.shape, dtype, entry, [array], in_step=True)


def _reduce_precision(frame: Frame, operation: Operation, operand: Array) -> Array:
    own = np.finfo(operand.dtype)
    if (
        operation.attributes["exponent_bits"].value < own.nexp
        or operation.attributes["mantissa_bits"].value < own.nmant
    ):
        raise Unsupported("rounding to a narrower float")
    return operand


def _constant(frame: Frame, operation: Operation) -> Array:
    result = operation.results[0]
    if result.size == 0:
        return blank(frame.code, result.shape, result.dtype)
    values = operation.constant("value").astype(result.dtype).reshape(result.shape)
    if is_small(result.shape):
        return Registers(frame.code, result.shape, result.dtype, values.flat)
    if operation.attributes["value"].is_splat:
        return _formula(frame, operation, lambda _: values.flat[0])
    return Stored(frame.code, result.shape, frame.code.table(values))


def _iota(frame: Frame, operation: Operation) -> Array:
    axis = operation.attributes["iota_dimension"].value

    def entry(index: Index) -> Scalar:
        position = index[axis]
        number = np.int32(position) if isinstance(position, int) else Name(position, INDEX)
        return frame.code.apply("convert", number, dtype=operation.results[0].dtype)

    return _formula(frame, operation, entry)


# The same entries in other places


def _reshape(frame: Frame, operation: Operation, operand: Array) -> Array:
    shape = operation.results[0].shape
    if isinstance(operand, Stored):
        return Stored(frame.code, shape, operand.buffer)
    long_axes = [axis for axis, length in enumerate(shape) if length != 1]
    keeps_axes = _pick(shape, long_axes) == tuple(length for length in operand.shape if length != 1)

    def entry(index: Index) -> Scalar:
        if not keeps_axes:
            return operand.at(_unravelled(flat(index, shape), operand.shape))
        positions = iter(_pick(index, long_axes))
        return operand.at(tuple(0 if length == 1 else next(positions) for length in operand.shape))

    return _formula(frame, operation, entry, operand, in_step=True)


def _unravelled(place: Position, shape: Shape) -> Index:
    index: list[Position] = []
    for axis, length in enumerate(shape):
        stride = math.prod(shape[axis + 1 :])
        index.append(place // stride % length if isinstance(place, int) else f"({place} / {stride} % {length})")
    return tuple(index)


def _keeps_order(operation: Operation, axes: list[int]) -> bool:
    """Whether an operation only adds or moves axes of length 1. `axes` says where each of the operand's goes."""
    (operand,) = operation.operands
    long_axes = [axis for axis, length in zip(axes, operand.shape, strict=True) if length != 1]
    return operand.size == operation.results[0].size and long_axes == sorted(long_axes)


def _broadcast(frame: Frame, operation: Operation, operand: Array, axes: list[int] | None = None) -> Array:
    axes = operation.integers("broadcast_dimensions") if axes is None else axes
    if _keeps_order(operation, axes):
        return _reshape(frame, operation, operand)

    def entry(index: Index) -> Scalar:
        pairs = zip(axes, operand.shape, strict=True)
        return operand.at(tuple(0 if length == 1 else index[axis] for axis, length in pairs))

    return _formula(frame, operation, entry, operand)


def _transpose(frame: Frame, operation: Operation, operand: Array) -> Array:
    return _broadcast(frame, operation, operand, np.argsort(operation.integers("permutation")).tolist())


def _slice(frame: Frame, operation: Operation, operand: Array) -> Array:
    if operand.shape == operation.results[0].shape:
        return operand
    starts = operation.integers("start_indices")
    strides = operation.integers("strides")
    return _formula(frame, operation, lambda index: operand.at(tuple(map(offset, starts, index, strides))), operand)


def _reverse(frame: Frame, operation: Operation, operand: Array) -> Array:
    axes = operation.integers("dimensions")
    starts = [length - 1 if axis in axes else 0 for axis, length in enumerate(operand.shape)]
    steps = [-1 if axis in axes else 1 for axis in range(len(operand.shape))]
    return _formula(frame, operation, lambda index: operand.at(tuple(map(offset, starts, index, steps))), operand)


def _paste(target: Registers | Stored, part: Array, starts: Sequence[Position]) -> None:
    target.code.each(part.shape, lambda index: target.put(_shifted(index, starts), part.at(index)))


def _concatenate(frame: Frame, operation: Operation, *parts: Array) -> Array:
    axis = operation.attributes["dimension"].value
    result = blank(frame.code, operation.results[0].shape, operation.results[0].dtype)
    starts = [0] * len(result.shape)
    for part in parts:
        _paste(result, part, starts)
        starts[axis] += part.shape[axis]
    return result


def _pad(frame: Frame, operation: Operation, operand: Array, padding: Array) -> Array:
    """Negative padding cuts entries off, so each axis keeps only a range of its positions."""
    result = blank(frame.code, operation.results[0].shape, operation.results[0].dtype)
    filler = padding.at(())
    frame.code.each(result.shape, lambda index: result.put(index, filler))
    lows = operation.integers("edge_padding_low")
    steps = [1 + gap for gap in operation.integers("interior_padding")]
    kept = [
        range(max(0, math.ceil(-low / step)), min(length, math.ceil((room - low) / step)))
        for low, step, length, room in zip(lows, steps, operand.shape, result.shape, strict=True)
    ]

    def visit(index: Index) -> None:
        source = _shifted(index, [positions.start for positions in kept])
        result.put(tuple(map(offset, lows, source, steps)), operand.at(source))

    frame.code.each(tuple(map(len, kept)), visit)
    return result


# Computed places


def _starts(frame: Frame, starts: Sequence[Array], whole: Shape, part: Shape) -> list[Position]:
    triples = zip(starts, whole, part, strict=True)
    return [_clamped(frame.code, start.at(()), length - taken) for start, length, taken in triples]


def _dynamic_slice(frame: Frame, operation: Operation, operand: Array, *starts: Array) -> Array:
    corner = _starts(frame, starts, operand.shape, operation.results[0].shape)
    return _formula(frame, operation, lambda index: operand.at(_shifted(index, corner)), operand)


def _for_update(frame: Frame, operand: Array, *given: Array) -> tuple[Registers | Stored, list[Array]]:
    """An array with the operand's entries that may be changed, and the `given` arrays in a form that outlasts that."""
    if all(is_small(array.shape) for array in (operand, *given)):
        return in_registers(operand), list(given)
    apart = [copied(array) if array.reads & operand.reads else array for array in given]
    return frame.claim(operand), apart


def _dynamic_update_slice(frame: Frame, operation: Operation, operand: Array, update: Array, *starts: Array) -> Array:
    corner = _starts(frame, starts, operand.shape, update.shape)
    result, (update,) = _for_update(frame, operand, update)
    _paste(result, update, corner)
    return result


@dataclasses.dataclass(frozen=True)
class _Windows:
    """The windows of an operand that a gather reads or a scatter writes.

    Attributes:
        indices: Where the windows start.
        vector_axis: The axis of `indices` that runs along one start.
        indexed: The axes of the operand that a start has a position for.
        paired: For each batch axis of the operand, that of `indices`.
        dropped: The axes of the operand in which a window is one entry wide, and that the values lack.
        within: The axes of the values that run within a window.
    """

    indices: Array
    vector_axis: int
    indexed: list[int]
    paired: dict[int, int]
    dropped: list[int]
    within: list[int]

    @property
    def spanned(self) -> list[int]:
        return _others(len(self.within) + len(self.dropped) + len(self.paired), [*self.dropped, *self.paired])

    def locate(self, index: Index, lasts: Sequence[int]) -> tuple[Index, list[tuple[Scalar, int]]]:
        """The operand's index for an index of the values, and each start with the last that it may be."""
        which = _pick(index, _others(len(index), self.within))
        has_vectors = self.vector_axis < len(self.indices.shape)

        def in_indices(number: int) -> Index:
            return (*which[: self.vector_axis], number, *which[self.vector_axis :]) if has_vectors else which

        place: list[Position] = [0] * len(lasts)
        starts = []
        for number, axis in enumerate(self.indexed):
            start = self.indices.at(in_indices(number))
            starts.append((start, lasts[axis]))
            place[axis] = _clamped(self.indices.code, start, lasts[axis])
        for axis, indices_axis in self.paired.items():
            place[axis] = in_indices(0)[indices_axis]
        for axis, position in zip(self.spanned, _pick(index, self.within), strict=True):
            place[axis] = offset(place[axis], position)
        return tuple(place), starts


def _gather(frame: Frame, operation: Operation, operand: Array, indices: Array) -> Array:
    """A window that is out of range is moved into it."""
    if operand.size == 0 and operation.results[0].size > 0:
        raise Unsupported("a gather from an empty array")
    axes = stablehlo.GatherDimensionNumbers(operation.attributes["dimension_numbers"])
    paired = dict(zip(axes.operand_batching_dims, axes.start_indices_batching_dims, strict=True))
    windows = _Windows(
        indices, axes.index_vector_dim, axes.start_index_map, paired, axes.collapsed_slice_dims, axes.offset_dims
    )
    lasts = [
        length - max(taken, 1) for length, taken in zip(operand.shape, operation.integers("slice_sizes"), strict=True)
    ]
    return _formula(frame, operation, lambda index: operand.at(windows.locate(index, lasts)[0]), operand, indices)


def _scatter(frame: Frame, operation: Operation, operand: Array, *given: Array) -> Array:
    """A window that is out of range, even in part, is left out."""
    if len(operation.results) > 1:
        raise Unsupported("a scatter into several arrays")
    if operand.size == 0:
        return operand
    code = frame.code
    combine = frame.scalar_function(operation)
    result, (indices, updates) = _for_update(frame, operand, *given)
    axes = stablehlo.ScatterDimensionNumbers(operation.attributes["scatter_dimension_numbers"])
    paired = dict(zip(axes.input_batching_dims, axes.scatter_indices_batching_dims, strict=True))
    indexed = axes.scattered_dims_to_operand_dims
    windows = _Windows(
        indices, axes.index_vector_dim, indexed, paired, axes.inserted_window_dims, axes.update_window_dims
    )
    widths = dict(zip(windows.spanned, _pick(updates.shape, axes.update_window_dims), strict=True))
    lasts = [length - widths.get(axis, 1) for axis, length in enumerate(operand.shape)]

    def visit(index: Index) -> None:
        place, starts = windows.locate(index, lasts)
        fits: Scalar = np.True_
        for start, last in starts:
            fits = code.apply("multiply", fits, _is_within(code, start, last))
        (value,) = combine(result.at(place), updates.at(index))
        result.put(place, value, where=fits)

    code.each(updates.shape, visit)
    return result


# Sums and other reductions


def _reduction(
    frame: Frame,
    operation: Operation,
    sources: Sequence[Array],
    along: Shape,
    first: list[Scalar],
    step: Callable[[Index, Index, list[Scalar]], list[Scalar]],
) -> list[Array]:
    """Each entry of the results starts as `first`, and goes through `step(its index, an index along, so far)`."""
    code = frame.code
    shape = operation.results[0].shape
    count = len(first)

    def entry(number: int, index: Index) -> Scalar:
        return code.fold(along, first, functools.partial(step, index))[number]

    def step_all(inner: Index, state: list[Scalar]) -> list[Scalar]:
        owns = (state[place : place + count] for place in range(0, len(state), count))
        return [new for index, own in zip(np.ndindex(shape), owns, strict=True) for new in step(index, inner, own)]

    totals: list[Array]
    if is_small(shape):
        # One pass serves all the entries.
        state = code.fold(along, first * math.prod(shape), step_all)
        totals = [Registers(code, shape, first[number].dtype, state[number::count]) for number in range(count)]
    else:
        entries = [functools.partial(entry, number) for number in range(count)]
        pairs = zip(first, entries, strict=True)
        totals = [Formula(code, shape, one.dtype, own, sources, has_arithmetic=True) for one, own in pairs]
    return [_converted(total, result.dtype) for total, result in zip(totals, operation.results, strict=True)]


def _sum_type(dtype: np.dtype, terms: int) -> np.dtype:
    return np.dtype(np.float64) if dtype == np.float32 and terms > _LONG_SUM else dtype


def _accumulator(
    frame: Frame, operation: Operation, initial: Sequence[Array], terms: int
) -> tuple[list[Scalar], Callable[..., list[Scalar]]]:
    """What a reduction starts from, and the function that takes in one more entry of each operand."""
    code = frame.code
    first = [array.at(()) for array in initial]
    (region,) = operation.regions
    is_sum = [(one.name, set(one.operands)) for one in region.operations] == [("add", set(region.arguments))]
    if not is_sum or region.results != region.operations[0].results:
        return first, frame.scalar_function(operation)
    dtype = _sum_type(first[0].dtype, terms)

    def add(total: Scalar, term: Scalar) -> list[Scalar]:
        return [code.apply("add", total, code.apply("convert", term, dtype=dtype))]

    return [code.apply("convert", first[0], dtype=dtype)], add


def _reduce(frame: Frame, operation: Operation, *given: Array) -> list[Array]:
    operands = given[: len(operation.results)]
    reduced = operation.integers("dimensions")
    axes = _others(len(operands[0].shape), reduced) + reduced
    along = _pick(operands[0].shape, reduced)
    first, combine = _accumulator(frame, operation, given[len(operands) :], math.prod(along))

    def step(outer: Index, inner: Index, so_far: list[Scalar]) -> list[Scalar]:
        index = _placed(axes, outer + inner)
        return combine(*so_far, *(operand.at(index) for operand in operands))

    return _reduction(frame, operation, operands, along, first, step)


def _dot_general(frame: Frame, operation: Operation, left: Array, right: Array) -> list[Array]:
    if "algorithm" in operation.attributes:
        raise Unsupported("a matrix product with an algorithm of its own")
    code = frame.code
    axes = stablehlo.DotDimensionNumbers(operation.attributes["dot_dimension_numbers"])
    left_axes = axes.lhs_batching_dimensions + axes.lhs_contracting_dimensions
    right_axes = axes.rhs_batching_dimensions + axes.rhs_contracting_dimensions
    left_axes += _others(len(left.shape), left_axes)
    right_axes += _others(len(right.shape), right_axes)
    along = _pick(left.shape, axes.lhs_contracting_dimensions)
    n_batch = len(axes.lhs_batching_dimensions)
    right_from = len(left.shape) - len(along)
    dtype = operation.results[0].dtype
    sum_type = _sum_type(dtype, math.prod(along))

    def step(outer: Index, inner: Index, so_far: list[Scalar]) -> list[Scalar]:
        # The result's axes are the batch's, then the left's free ones, and then the right's.
        one = left.at(_placed(left_axes, outer[:n_batch] + inner + outer[n_batch:right_from]))
        other = right.at(_placed(right_axes, outer[:n_batch] + inner + outer[right_from:]))
        product = code.apply("multiply", *(code.apply("convert", factor, dtype=dtype) for factor in (one, other)))
        return [code.apply("add", so_far[0], code.apply("convert", product, dtype=sum_type))]

    return _reduction(frame, operation, [left, right], along, [sum_type.type(0)], step)


def _cumulative_axis(operation: Operation) -> tuple[int, bool]:
    """The axis of a `reduce_window` that is a running sum or the like, and whether it runs backwards."""
    shape = operation.operands[0].shape
    attributes = operation.attributes
    window = operation.integers("window_dimensions")
    padding = operation.constant("padding").tolist() if "padding" in attributes else [[0, 0]] * len(shape)
    steps = [name for name in ("window_strides", "base_dilations", "window_dilations") if name in attributes]
    is_plain = len(operation.results) == 1 and all(set(operation.integers(name)) <= {1} for name in steps)
    for axis, length in enumerate(shape):
        for backwards in (False, True):
            wanted = [(1, [0, 0])] * len(shape)
            wanted[axis] = (length, [0, length - 1] if backwards else [length - 1, 0])
            if is_plain and list(zip(window, padding, strict=True)) == wanted:
                return axis, backwards
    raise Unsupported("a reduction over sliding windows")


def _reduce_window(frame: Frame, operation: Operation, operand: Array, *initial: Array) -> Array:
    code = frame.code
    axis, backwards = _cumulative_axis(operation)
    length = operand.shape[axis]
    others = _others(len(operand.shape), [axis])
    first, combine = _accumulator(frame, operation, initial, length)
    result = blank(code, operand.shape, operand.dtype)

    def step(outer: Index, inner: Index, so_far: list[Scalar]) -> list[Scalar]:
        position = offset(length - 1, inner[0], -1) if backwards else inner[0]
        index = _placed([*others, axis], (*outer, position))
        (total,) = combine(*so_far, operand.at(index))
        result.put(index, code.apply("convert", total, dtype=result.dtype))
        return [total]

    def visit(outer: Index) -> None:
        code.fold((length,), first, functools.partial(step, outer))

    if operand.size > 0:
        code.each(_pick(operand.shape, others), visit)
    return result


def _sort(frame: Frame, operation: Operation, *operands: Array) -> list[Array]:
    """It finds the order of each line, and the results read the operands in that order. It is always stable."""
    code = frame.code
    shape = operands[0].shape
    if operands[0].size == 0:
        return list(operands)
    axis = operation.attributes["dimension"].value % len(shape)
    others = _others(len(shape), [axis])
    axes = [*others, axis]
    precedes = frame.scalar_function(operation)
    order = temporary(code, _pick(shape, axes), INDEX)

    def visit(outer: Index) -> None:
        pair = (code.name("i"), code.name("i"))
        with code.scope(f"sort({order.pointer(outer)}, {shape[axis]}, [&](int {pair[0]}, int {pair[1]})", "});"):
            code.mention(order.buffer)
            (answer,) = precedes(*(one.at(_placed(axes, (*outer, own))) for one in operands for own in pair))
            code.write(f"return {scalars.text(answer)};")

    def entry(operand: Array, index: Index) -> Scalar:
        source = scalars.text(order.at(_pick(index, axes)))
        return operand.at(_placed(axes, (*_pick(index, others), source)))

    code.each(_pick(shape, others), visit)
    return [Formula(code, shape, one.dtype, functools.partial(entry, one), [one, order]) for one in operands]


RULES: dict[str, Rule] = {
    **dict.fromkeys(scalars.ENTRYWISE, _entrywise),
    "compare": _compare,
    "reduce_precision": _reduce_precision,
    "constant": _constant,
    "iota": _iota,
    "reshape": _reshape,
    "broadcast_in_dim": _broadcast,
    "transpose": _transpose,
    "slice": _slice,
    "reverse": _reverse,
    "concatenate": _concatenate,
    "pad": _pad,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": _scatter,
    "reduce": _reduce,
    "dot_general": _dot_general,
    "reduce_window": _reduce_window,
    "sort": _sort,
    "while": regions.while_loop,
    "case": regions.case,
    "cholesky": linalg.cholesky,
    "triangular_solve": linalg.triangular_solve,
    "LuDecomposition": linalg.lu,
    "Eigh": linalg.eigh,
}
