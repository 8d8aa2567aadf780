"""The factorisations behind `jnp.linalg`. Each is a function of `helpers.h`, called in place for each matrix."""

from jax.extend.mlir.dialects import stablehlo

from glbjax._backend.kernel.arrays import Array, Stored, copied, temporary
from glbjax._backend.kernel.regions import Frame
from glbjax._backend.kernel.stablehlo import Operation, Unsupported


def _for_each_matrix(function: str, numbers: list[int], *arrays: Stored) -> None:
    """Calls a helper, whose template takes the `numbers`, with each matrix's part of the arrays."""
    code = arrays[0].code
    call = f"{function}<{', '.join(str(int(number)) for number in numbers)}>"
    batch = arrays[0].shape[:-2]
    code.each(batch, lambda index: code.write(f"{call}({', '.join(array.pointer(index) for array in arrays)});"))


def cholesky(frame: Frame, operation: Operation, matrices: Array) -> Array:
    if not operation.is_set("lower"):
        raise Unsupported("an upper Cholesky factor")
    factors = frame.claim(matrices)
    _for_each_matrix("cholesky", [matrices.shape[-1]], factors)
    return factors


def triangular_solve(frame: Frame, operation: Operation, matrices: Array, sides: Array) -> Array:
    """X·A = B is solved as Aᵀ·Xᵀ = Bᵀ. A transpose only swaps the strides."""
    from_left = operation.is_set("left_side")
    is_plain = stablehlo.TransposeAttr(operation.attributes["transpose_a"]).value == "NO_TRANSPOSE"
    is_transposed = is_plain != from_left
    dim = matrices.shape[-1]
    rows, columns = sides.shape[-2:]
    matrix_strides = [1, dim] if is_transposed else [dim, 1]
    side_layout = [columns, columns, 1] if from_left else [rows, 1, columns]
    is_lower = operation.is_set("lower") != is_transposed
    numbers = [dim, *matrix_strides, *side_layout, is_lower, operation.is_set("unit_diagonal")]
    triangles = matrices if isinstance(matrices, Stored) else copied(matrices)
    solutions = frame.claim(sides, [triangles])
    _for_each_matrix("substitute", numbers, triangles, solutions)
    return solutions


def lu(frame: Frame, operation: Operation, matrices: Array) -> list[Array]:
    factors = frame.claim(matrices)
    pivots, permutations = (temporary(frame.code, value.shape, value.dtype) for value in operation.results[1:])
    _for_each_matrix("lu", list(matrices.shape[-2:]), factors, pivots, permutations)
    return [factors, pivots, permutations]


def eigh(frame: Frame, operation: Operation, matrices: Array) -> list[Array]:
    """The eigenvalues always ascend. An eigenvector may have the other sign than XLA's."""
    is_lower = operation.attributes["backend_config"].value.startswith("1")
    scratch = frame.claim(matrices)
    vectors, values = (temporary(frame.code, value.shape, value.dtype) for value in operation.results)
    _for_each_matrix("eigh", [matrices.shape[-1], is_lower], scratch, vectors, values)
    return [vectors, values]
