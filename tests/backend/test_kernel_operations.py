"""Holds each operation of the kernel engine to XLA, on random shapes and edge values. With a GPU, both run on it."""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import slow
from jax import lax

from glbjax._backend import machine
from glbjax._backend.executable import compiler_options
from glbjax._backend.kernel import stablehlo
from glbjax._backend.kernel.operations import RULES
from glbjax._backend.kernel.stablehlo import Unsupported
from glbjax._backend.kernel.targets import WARP, Kernel, compile_for_card, target_of
from glbjax._backend.kernel.translation import Arenas, Translation
from glbjax._backend.split import Split
from glbjax._backend.tracing import numerics

pytestmark = pytest.mark.gpu

EXAMPLES = 35
"""Each is a seed of the kernel, so there is more than one warp."""
FLOATS = ["float32", "float64"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
# Subnormal numbers are left out, since XLA takes them for zero on a CPU and not on a GPU.
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3e9, -1e19, 1e-12]


def translated(fn, arguments):
    """The arguments are the kernel's state, so that it is free to write over them."""

    def begin(*given):
        return given, lambda state, _: (jax.tree.map(jnp.zeros_like, state), fn(*state))

    return Translation(Split(begin, jax.eval_shape(lambda: [one[0] for one in arguments]), machine.THREAD))


def by_kernel(fn, arguments, lanes=WARP):
    device = machine.devices()[0]
    program = Arenas(translated(fn, arguments), [True] * len(arguments), len(arguments[0]), 1, lanes)
    arenas = jax.jit(program.start)(list(arguments))
    Kernel(program.source(), target_of(device))(program.seeds, jnp.zeros(2, jnp.int32), arenas)
    records = jax.tree.unflatten(jax.tree.structure(program.translation.split.record), jax.jit(program.read)(arenas))
    return jax.tree.map(lambda leaf: np.asarray(leaf)[:, 0], records)


def by_xla(fn, arguments):
    one = jax.jit(fn, compiler_options=compiler_options(machine.local_platform(), optimised=False))
    return jax.tree.map(lambda *each: np.stack(each), *(one(*example) for example in zip(*arguments, strict=True)))


def assert_agrees(fn, *arguments, loose=1):
    with numerics("float64"):
        found, expected = by_kernel(fn, arguments), by_xla(fn, arguments)
    for (path, one), other in zip(jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True):
        if one.dtype.kind == "f":
            tolerance = loose * (2e-5 if one.dtype == np.float32 else 1e-11)
            np.testing.assert_allclose(one, other, tolerance, tolerance, err_msg=str(path), strict=True)
        else:
            np.testing.assert_array_equal(one, other, err_msg=str(path), strict=True)


class Draws:
    """Random shapes and arrays. Each array leads with the examples."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def shape(self, least_rank=0, most_rank=3, empty=True):
        """Some are held in registers, and some in memory."""
        lengths = [1, 2, 3, 5, 13, 17] * 3 + [0] * empty
        return tuple(self.pick(lengths) for _ in range(self.number(least_rank, most_rank)))

    def axes(self, rank):
        return tuple(int(axis) for axis in self.rng.permutation(rank)[: self.number(0, rank)])

    def array(self, shape, dtype=None, edges=0.2):
        dtype = np.dtype(dtype or self.pick(FLOATS + INTEGERS))
        shape = (EXAMPLES, *shape)
        if dtype.kind == "b":
            return self.rng.random(shape) < 0.5
        if dtype.kind == "f":
            usual, unusual = self.rng.normal(size=shape) * 2, EDGES
        else:
            limits = np.iinfo(dtype)
            usual = self.rng.integers(-70 if limits.min else 0, 70, shape).astype(dtype)
            unusual = [limits.min, limits.max, limits.max // 3, 0, 1, limits.max if limits.min == 0 else -1]
        return np.where(self.rng.random(shape) < edges, self.rng.choice(np.array(unusual, dtype), shape), usual).astype(
            dtype
        )

    def whole(self, shape):
        """Numbers whose sums are exact in any order, with a few that are not finite."""
        values = self.rng.integers(-4, 5, (EXAMPLES, *shape)).astype(self.pick([*FLOATS, "int32", "int64"]))
        if values.dtype.kind == "f":
            unusual = self.rng.choice(EDGES[:3], values.shape).astype(values.dtype)
            values = np.where(self.rng.random(values.shape) < 0.01, unusual, values)
        return values

    def indices(self, shape, dtype=None):
        """Many are out of range."""
        values = self.array(shape, dtype or self.pick(["int32", "int64", "uint32"]), edges=0.05)
        return np.where(np.abs(values.astype(float)) < 100, values // 5, values).astype(values.dtype)


def each(names, *arguments):
    return {name: getattr(lax, name)(*arguments) for name in names.split()}


def float_functions(draws):
    shape, dtype = draws.shape(most_rank=2), draws.pick(FLOATS)
    unary = "neg abs sign sqrt rsqrt cbrt exp exp2 expm1 log log1p logistic tanh floor ceil is_finite erf erfc"
    binary = "add sub mul div rem max min pow atan2 eq ne lt le gt ge"

    def fn(x, y, angle):
        rounded = [lax.round(x, method) for method in lax.RoundingMethod]
        special = [lax.erf_inv(angle / 7), lax.lgamma(jnp.abs(angle)), lax.digamma(jnp.abs(angle) + 1)]
        chosen = [lax.clamp(y, x, angle), lax.select(x < y, x, y), lax.reduce_precision(x, 11, 52)]
        zeros = [jnp.signbit(kind(x * 0, y * 0)) & jnp.isfinite(x + y) for kind in (lax.max, lax.min)]
        return zeros, each(unary, x), each(binary, x, y), each("sin cos tan", angle), rounded, special, chosen

    return fn, draws.array(shape, dtype), draws.array(shape, dtype), draws.array(shape, dtype, edges=0)


def integer_functions(draws):
    shape = draws.shape(most_rank=2)
    binary = "add sub mul div rem max min bitwise_and bitwise_or bitwise_xor eq ne lt le gt ge"
    shifts = "shift_left shift_right_logical shift_right_arithmetic"

    def of_pair(x, y):
        signed = each("abs", x) if x.dtype.kind == "i" else {}
        return each("neg sign bitwise_not population_count clz", x), each(f"{binary} {shifts}", x, y), signed

    def fn(*arrays):
        return [of_pair(x, y) for x, y in zip(arrays[::2], arrays[1::2], strict=True)]

    return fn, *(draws.array(shape, dtype, 0.4) for dtype in INTEGERS for _ in range(2))


def boolean_functions(draws):
    shape = draws.shape()

    def fn(x, y, one):
        logic = each("bitwise_and bitwise_or bitwise_xor max min eq ne lt ge", x, y)
        return logic, ~x, x + y, x * y, lax.select(one, x, y), x.any(), x.all(), x & True, x | False

    return fn, draws.array(shape, bool), draws.array(shape, bool), draws.array((), bool)


def conversions(draws):
    shape, dtypes = draws.shape(most_rank=1), ["bool", *FLOATS, *INTEGERS]

    def fn(*arrays):
        bits = [lax.bitcast_convert_type(array, f"u{array.itemsize}") for array in arrays[1:]]
        return [array.astype(dtype) for array in arrays for dtype in dtypes], bits

    return fn, *(draws.array(shape, dtype, 0.5) for dtype in dtypes)


def constants(draws):
    shape = draws.shape(1)
    tables = [draws.array(shape, dtype, 0.5)[0] for dtype in ["bool", *FLOATS, *INTEGERS]]
    tables += [np.full(shape, 2.5), np.ones(shape, bool), np.zeros(shape, bool)]

    def fn(keep):
        counters = [lax.broadcasted_iota(dtype, shape, len(shape) - 1) for dtype in ("int8", "uint64", "float32")]
        folded = [-counters[0] * 50 + 100, jnp.maximum(counters[1] - 2, 1), ~(counters[0] > 1)]
        return [jnp.where(keep, table, table[::-1]) for table in tables], counters, folded

    return fn, draws.array((), bool)


def rearrangements(draws):
    shape = draws.shape(1)
    order = tuple(int(axis) for axis in draws.rng.permutation(len(shape)))
    starts = [draws.number(0, length // 2) for length in shape]
    strides = [draws.number(1, 3) for _ in shape]
    flipped, axis = draws.axes(len(shape)), draws.number(0, len(shape) - 1)
    padding = [
        (draws.number(-(length // 2), 3), draws.number(-(length // 2), 3), draws.number(0, 2)) for length in shape
    ]

    def fn(x, filler):
        turned = (x + x).transpose(order)
        spread = jnp.broadcast_to(turned[..., None, :], (2, *turned.shape[:-1], 3, turned.shape[-1]))
        joined = jnp.concatenate([x, lax.slice_in_dim(x, 0, 0, axis=axis), lax.rev(x, flipped)], axis)
        parts = [lax.slice(x, starts, shape, strides), lax.pad(x, filler, padding)]
        return turned.reshape(shape), turned.ravel(), spread, joined, parts, x[None].swapaxes(0, -1)

    x = draws.array(shape)
    return fn, x, draws.array((), x.dtype)


def dynamic_slices(draws):
    shape = draws.shape(1)
    part = tuple(draws.pick([length, min(length, 1), draws.number(0, length)]) for length in shape)

    def fn(x, update, starts):
        taken = lax.dynamic_slice(x, starts, part, allow_negative_indices=False)
        changed = lax.dynamic_update_slice(x, update, starts[::-1], allow_negative_indices=False)
        return taken, changed, x, lax.dynamic_update_slice(changed, taken, starts[::-1])

    x = draws.array(shape)
    return fn, x, draws.array(part, x.dtype), draws.indices((len(shape),))


def windows(draws):
    """Gathers and scatters as `lax` has them, with windows, several indexed axes and a batch axis."""
    shape = draws.shape(1, empty=False)
    widths = tuple(draws.pick([1, draws.number(1, length)]) for length in shape)
    dropped = tuple(axis for axis, width in enumerate(widths) if width == 1 and draws.number(0, 1))
    indexed = draws.axes(len(shape)) or (0,)
    count, batch = draws.pick([0, 1, 2, 4, 14]), draws.pick([1, 2, 3])
    kept = tuple(width for axis, width in enumerate(widths) if axis not in dropped)
    within = tuple(range(1, 1 + len(kept)))
    mode = lax.GatherScatterMode

    def of_one(x, indices, updates):
        gathering = lax.GatherDimensionNumbers(within, dropped, indexed)
        scattering = lax.ScatterDimensionNumbers(within, dropped, indexed)
        taken = [lax.gather(x, indices, gathering, widths, mode=one) for one in (mode.CLIP, mode.FILL_OR_DROP)]
        kinds = (lax.scatter_add, lax.scatter_max)
        return taken, [kind(x, indices, updates, scattering, mode=mode.FILL_OR_DROP) for kind in kinds]

    x = draws.whole((batch, *shape))
    updates = draws.rng.integers(-4, 5, (EXAMPLES, batch, count, *kept)).astype(x.dtype)
    return jax.vmap(of_one), x, draws.indices((batch, count, len(indexed)), "int32"), updates


def indexing(draws):
    shape = draws.shape(2, empty=False)

    def fn(x, rows, one):
        column = x[:, one]
        changed = x.at[:, one + 1].set(column, mode="drop").at[one].multiply(x[0])
        return x[rows], x[one, rows], changed, column, jnp.take(x, rows, axis=1), x.at[rows].add(1)

    return fn, draws.whole(shape), draws.indices(draws.shape(most_rank=2), "int32"), draws.indices((), "int32")


def reductions(draws):
    shape = draws.shape(1)
    axes, axis = draws.axes(len(shape)), draws.number(0, len(shape) - 1)

    def fn(x):
        found = [
            x.sum(axes),
            jnp.sign(x).prod(axes),
            x.max(axes, initial=-9),
            x.min(axes, initial=9),
            (x > 3).any(axes),
        ]
        running = [kind(x, axis, reverse) for kind in (lax.cumsum, lax.cummax) for reverse in (False, True)]
        return found, running, [x.argmax(axis), x.argmin(axis)] if shape[axis] else []

    return fn, draws.whole(shape)


def products(draws):
    batch, summed, left, right = (draws.shape(most_rank=1) for _ in range(4))
    summed += draws.pick([(), (2,)])
    names = [
        letters[: len(shape)]
        for letters, shape in zip(["b", "st", "l", "r"], [batch, summed, left, right], strict=True)
    ]
    b, s, l, r = names  # noqa: E741
    x = draws.whole(summed + batch + left)
    y = draws.rng.integers(1, 5, (EXAMPLES, *right, *summed[::-1], *batch)).astype(x.dtype)
    return functools.partial(jnp.einsum, f"{s}{b}{l},{r}{s[::-1]}{b}->{b}{l}{r}"), x, y


def sorting(draws):
    shape = draws.shape(1)
    axis = draws.number(0, len(shape) - 1)

    def fn(x, y):
        best = lax.top_k(y, min(2, shape[-1]))
        return jnp.sort(x, axis), jnp.argsort(x, axis), lax.sort((y // 40, x), axis, num_keys=2), best

    return fn, draws.array(shape, draws.pick(FLOATS)), draws.array(shape, "int32")


def linear_algebra(draws):
    dim, batch, dtype = draws.pick([1, 2, 3, 5, 14]), draws.pick([(), (), (2,)]), draws.pick(FLOATS)
    sides = draws.pick([1, 3])
    flags = {name: bool(draws.number(0, 1)) for name in ("left_side", "lower", "transpose_a", "unit_diagonal")}

    def fn(a, b):
        regular = (a / (4 * dim**0.5) + 2 * jnp.eye(dim, dtype=dtype))[..., ::-1, :]
        definite = regular @ regular.mT
        values, vectors = jnp.linalg.eigh(a + a.mT)
        triangular = lax.linalg.triangular_solve(regular[..., ::-1, :], b if flags["left_side"] else b.mT, **flags)
        return {
            "solve": [jnp.linalg.solve(regular, b), jnp.linalg.inv(regular), triangular],
            "determinant": [*jnp.linalg.slogdet(regular), *jnp.linalg.slogdet(regular.at[..., 0].set(0))],
            "cholesky": [jnp.linalg.cholesky(definite), jnp.linalg.cholesky(-definite)],
            "eigh": [values / dim, (vectors * values[..., None, :]) @ vectors.mT / dim, vectors.mT @ vectors],
            "one triangle": [lax.linalg.eigh(a, lower=flags["lower"], symmetrize_input=False)[1] / dim],
            "not finite": [jnp.isnan(jnp.linalg.eigvalsh(definite * np.nan)).any(), jnp.linalg.inv(regular * np.nan)],
        }

    return fn, draws.array((*batch, dim, dim), dtype, 0), draws.array((*batch, dim, sides), dtype, 0)


def random_numbers(draws):
    shape = draws.shape(most_rank=2)

    def fn(seed):
        keys = jax.random.split(jax.random.key(seed), 6)
        philox = jax.random.wrap_key_data(jax.random.key_data(keys[0]), impl="philox4x32")
        counts = [
            jax.random.bits(philox, shape),
            jax.random.randint(keys[1], shape, 0, 7),
            jax.random.permutation(keys[2], 15),
        ]
        return (
            counts,
            jax.random.normal(keys[3], shape),
            jax.random.gamma(keys[4], 1.5),
            jax.random.poisson(keys[5], 30.0),
        )

    return fn, draws.array((), "uint32")


def random_program(draws, depth, count):
    """Maps some square matrices to as many, through loops, branches and updates of values that are still needed."""
    kinds = ["add", "transpose", "row", "column", "shift", "flat", "outer", "zeros"] + ["loop", "branch"] * 2 * (
        depth > 0
    )
    steps = []
    for _ in range(draws.number(1, 6)):
        kind = draws.pick(kinds)
        inner = [random_program(draws, depth - 1, 2) for _ in range(3 if kind in ("loop", "branch") else 0)]
        steps.append((kind, [draws.number(0, 99) for _ in range(3)], inner))
    outputs = [draws.number(1, count + 2) for _ in range(count)]

    def run(values, outer, place):
        values = list(values)
        for kind, picks, inner in steps:
            a, b = (values[pick % len(values)] for pick in picks[:2])
            c = (values + outer)[picks[2] % len(values + outer)]
            if kind == "loop":
                values += lax.fori_loop(0, place % 3, lambda i, pair: inner[0](pair, [c], place + i), [a, b])  # noqa: B023
            elif kind == "branch":
                branches = [functools.partial(one, outer=[c], place=place + 1) for one in inner]
                values += lax.switch(place % 5 - 1, [*branches, list], [a, b])
            else:
                values.append(MATRIX_STEPS[kind](a, c, place))
        return [values[-output % len(values)] for output in outputs]

    return run


MATRIX_STEPS = {
    "add": lambda a, b, i: a * 3 + b,
    "transpose": lambda a, b, i: a.T - b,
    "row": lambda a, b, i: a.at[i].set(b[:, i - 1] + 1),
    "column": lambda a, b, i: lax.dynamic_update_slice(a, b[1:, :2], (i, i)),
    "shift": lambda a, b, i: jnp.roll(a, 1, 0) + b[i],
    "flat": lambda a, b, i: (a.ravel() + b.ravel()[::-1]).reshape(a.shape),
    "outer": lambda a, b, i: a + jnp.outer(b[0], a.sum(1, a.dtype)),
    "zeros": lambda a, b, i: jnp.zeros_like(a),
}


def updates_in_place(draws):
    dim = draws.pick([3, 13, 13, 13])
    programs = [random_program(draws, 2, 3) for _ in range(3)]

    def fn(a, b, c, place):
        return functools.reduce(lambda values, program: program(values, [], place), programs, [a, b, c])

    matrices = [draws.array((dim, dim), "int32") for _ in range(3)]
    return fn, *matrices, draws.rng.integers(0, 15, EXAMPLES).astype(np.int32)


CASES = [
    float_functions,
    integer_functions,
    boolean_functions,
    conversions,
    constants,
    rearrangements,
    dynamic_slices,
    windows,
    indexing,
    reductions,
    products,
    sorting,
    linear_algebra,
    random_numbers,
    updates_in_place,
]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("seed", [0, *map(slow, range(1, 4))])
def test_an_operation_gives_what_xla_gives(case, seed):
    assert_agrees(*case(Draws([seed, CASES.index(case)])), loose=10 if case is linear_algebra else 1)


@pytest.mark.parametrize("seed", [0, 1, *map(slow, range(2, 20))])
def test_no_value_is_overwritten_while_it_is_needed(seed):
    assert_agrees(*updates_in_place(Draws(seed)))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the tests install NVRTC only on Linux")
@pytest.mark.parametrize("case", CASES)
def test_nvrtc_compiles_an_operation_for_an_h100(case):
    fn, *arguments = case(Draws([0, CASES.index(case)]))
    with numerics("float64"):
        program = Arenas(translated(fn, arguments), [True] * len(arguments), EXAMPLES, 1, WARP)
    assert compile_for_card(program.source(), "90").startswith(b"\x7fELF")


def names_in(region):
    inner = (names_in(part) for operation in region.operations for part in operation.regions)
    return {operation.name for operation in region.operations}.union(*inner)


@pytest.mark.slow
def test_the_cases_reach_every_rule():
    reached = set()
    for seed in range(3):
        for case in CASES:
            fn, *arguments = case(Draws([seed, CASES.index(case)]))
            with numerics("float64"):
                module = stablehlo.lowered(fn, [argument[0] for argument in arguments])
            reached |= names_in(stablehlo.read(module))
    # Comparisons are one operation, and older versions of JAX write exp2 with exp.
    assert RULES.keys() - reached <= {"EQ", "NE", "LT", "LE", "GT", "GE", "total_order", "exp2"}


def test_a_sum_of_negative_zeros_is_zero():
    assert_agrees(lambda x: [1 / x.sum(), 1 / (x @ jnp.ones(2))], np.full((1, 2), -0.0))


def test_a_long_sum_in_float32_does_not_drift():
    terms = np.full((1, 10**6), 0.01, np.float32)
    sums = by_kernel(lambda x: [x.sum(), x @ jnp.ones_like(x), x.cumsum()[-1]], [terms], lanes=1)
    np.testing.assert_allclose(sums, 10_000, rtol=1e-6)


@pytest.mark.parametrize(
    ("fn", "named"),
    [
        (lambda x: jnp.linalg.qr(x), "Qr"),
        (lambda x: jnp.linalg.eig(x)[0].real, "only XLA has|complex|[Ee]ig"),
        (lambda x: jnp.fft.fft(x).real, "complex"),
        (lambda x: x.astype(jnp.bfloat16), "bf16"),
        (lambda x: lax.reduce_precision(x, 5, 10), "narrower"),
        (lambda x: lax.bitcast_convert_type(x, jnp.uint8), "different sizes"),
        (lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 1), "VALID"), "sliding windows"),
        (lambda x: jnp.convolve(x[0], x[1]), "convolution"),
        (lambda x: jax.pure_callback(np.sin, x, x), "Python"),
        (lambda x: jax.debug.print("{}", x), "Python"),
    ],
)
def test_what_it_cannot_do_is_named(fn, named):
    with pytest.raises(Unsupported, match=named):
        translated(fn, [np.ones((1, 3, 3), np.float32)])
