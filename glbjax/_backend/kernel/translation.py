"""Turns the step of one seed's run into C++, and lays out the arrays of a block around it. The start stays with XLA."""

import collections
import importlib.resources
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from glbjax._backend import keys
from glbjax._backend.digests import calls_python
from glbjax._backend.kernel import stablehlo
from glbjax._backend.kernel.arrays import Stored, move
from glbjax._backend.kernel.code import Buffer, Code
from glbjax._backend.kernel.operations import RULES
from glbjax._backend.kernel.regions import Frame
from glbjax._backend.kernel.stablehlo import Unsupported, Value
from glbjax._backend.split import Split


class Translation:
    """The C++ of a step that was traced for a kernel's thread.

    Attributes:
        code: The statements of the step.
        constants: The buffers that the step reads. `edges` holds its two integers.
        states: The buffers that it changes. It fills `records`.
        workspace: Where each of its temporaries starts.
    """

    def __init__(self, split: Split) -> None:
        if calls_python(split.step):
            raise Unsupported("a call back into Python, such as a print or a check")
        self.split = split
        constants = split.arguments + split.drawn
        state = jax.tree.leaves(split.state)
        module = stablehlo.lowered(split.stepped, [constants, state, jax.ShapeDtypeStruct((2,), jnp.int32)])
        self._write(stablehlo.read(module), len(constants), len(state))

    def _write(self, main: stablehlo.Region, n_constants: int, n_states: int) -> None:
        code = self.code = Code()

        def arrays(values: Sequence[Value], is_writable: bool) -> list[Stored]:
            return [Stored(code, one.shape, code.buffer(one.dtype, one.size, is_writable)) for one in values]

        constants = arrays(main.arguments[:n_constants], is_writable=False)
        states = arrays(main.arguments[n_constants:-1], is_writable=True)
        (edges,) = arrays(main.arguments[-1:], is_writable=False)
        records = arrays(main.results[n_states:], is_writable=True)
        if [(one.shape, one.dtype) for one in states] != [(one.shape, one.dtype) for one in main.results[:n_states]]:
            raise Unsupported("a state that changes its shape or type")
        results = Frame(code, RULES).run(main, [*constants, *states, edges], {})
        # The records come first, so that they are read from the state before that is overwritten.
        move(records + states, results[n_states:] + results[:n_states])

        self.constants = [array.buffer for array in constants]
        self.states = [array.buffer for array in states]
        self.edges = edges.buffer
        self.records = [array.buffer for array in records]
        self.workspace = code.workspace()

    def workspace_sizes(self) -> dict[np.dtype, int]:
        """The entries of each type that the temporaries take together."""
        sizes: dict[np.dtype, int] = {}
        for buffer, start in self.workspace.items():
            sizes[buffer.dtype] = max(sizes.get(buffer.dtype, 0), start + buffer.size)
        return sizes

    @property
    def workspace_bytes(self) -> int:
        return sum(size * dtype.itemsize for dtype, size in self.workspace_sizes().items())


_SOURCE = """\
constexpr int LANES = {lanes};
{helpers}
namespace glbjax {{
HELPER void play(int64 seed, const int32* __restrict__ edges, {parameters}) {{
#pragma unroll 1
for (int64 turn = 0; turn < {turns}; ++turn) {{
{statements}
}}
}}

#ifdef __CUDACC_RTC__
extern "C" __global__ void advance(int64 seeds, const int32* __restrict__ edges, {parameters}) {{
    const int64 seed = int64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (seed < seeds) play(seed, edges, {names});
}}
#else
extern "C" void advance(int64 seeds, const int32* edges, {parameters}) {{
    for (int64 seed = 0; seed < seeds; ++seed) play(seed, edges, {names});
}}
#endif
}}
"""


class Arena(NamedTuple):
    """One JAX array, which holds all of a block's buffers of one type.

    If the seeds share it, it is flat. Otherwise it has the shape (groups of seeds, entries, seeds in a group).
    """

    is_shared: bool
    dtype: np.dtype

    @property
    def name(self) -> str:
        return f"{'shared' if self.is_shared else 'own'}_{self.dtype}"


class Arenas:
    """The arrays of a kernel that takes `turns` steps for each seed. Step i is given edges[i] and edges[i + 1].

    Args:
        translation: One seed's start and step.
        varying: For each leaf of the start's arguments, whether it has an axis of seeds.
        seeds: The seeds in a block.
        turns: The steps in a call.
        lanes: The seeds that lie side by side in memory.

    Attributes:
        sizes: The entries of each arena, in the order of the kernel's parameters. They are for one seed.
    """

    def __init__(self, translation: Translation, varying: Sequence[bool], seeds: int, turns: int, lanes: int) -> None:
        self.translation = translation
        self.seeds = seeds
        self.turns = turns
        self._varying = varying
        self._lanes = lanes
        self._own = translation.split.own(varying, seeds)
        self.sizes = collections.Counter[Arena]()
        self._places: dict[Buffer, tuple[Arena, int]] = {}
        for buffer, is_own in zip(translation.constants, [*varying, *self._own], strict=True):
            self._place(buffer, is_shared=not is_own)
        for buffer in translation.code.tables:
            self._place(buffer, is_shared=True)
        for buffer in translation.states:
            self._place(buffer)
        for buffer in translation.records:
            self._place(buffer, copies=turns)
        for buffer, start in translation.workspace.items():
            arena = Arena(False, buffer.dtype)
            self._places[buffer] = (arena, self.sizes[arena] + start)
        self.sizes.update({Arena(False, dtype): size for dtype, size in translation.workspace_sizes().items()})

    def _place(self, buffer: Buffer, is_shared: bool = False, copies: int = 1) -> None:
        arena = Arena(is_shared, buffer.dtype)
        self._places[buffer] = (arena, self.sizes[arena])
        self.sizes[arena] += copies * buffer.size

    @property
    def bytes(self) -> int:
        """Those of all the arenas."""
        padded = math.ceil(self.seeds / self._lanes) * self._lanes
        return sum((1 if one.is_shared else padded) * size * one.dtype.itemsize for one, size in self.sizes.items())

    def source(self) -> str:
        """The C++ of the whole kernel, which is the same for any number of seeds."""
        declarations = [f"const int32* {self.translation.edges.name} = edges + turn;"]
        declarations += [self._declaration(buffer) for buffer in self._places]
        return _SOURCE.format(
            lanes=self._lanes,
            helpers=importlib.resources.files(__package__).joinpath("helpers.h").read_text("utf-8"),
            parameters=", ".join(
                f"{'const ' * one.is_shared}{one.dtype}* __restrict__ {one.name}" for one in self.sizes
            ),
            names=", ".join(arena.name for arena in self.sizes),
            turns=self.turns,
            statements="\n".join(declarations + self.translation.code.lines),
        )

    def _declaration(self, buffer: Buffer) -> str:
        arena, start = self._places[buffer]
        if arena.is_shared:
            return f"const {arena.dtype}* {buffer.name} = {arena.name} + {start};"
        place = f"{start} + turn * {buffer.size}" if buffer in self.translation.records else start
        first = f"{arena.name} + (seed / LANES * {self.sizes[arena]} * LANES + seed % LANES)"
        return f"const auto {buffer.name} = Own<{arena.dtype}>{{{first}}} + ({place});"

    def start(self, arguments: list[jax.Array]) -> list[jax.Array]:
        """The arenas of a block that has taken no step. It is a JAX function."""
        translation = self.translation
        drawn, state = translation.split.block_start(self._varying, self._own)(arguments)
        given: dict[Buffer, Any] = dict(
            zip(translation.constants + translation.states, arguments + drawn + state, strict=True)
        )
        given |= translation.code.tables
        parts = collections.defaultdict[Arena, list[jax.Array]](list)
        for buffer, (arena, _) in self._places.items():
            if buffer in given:
                shape = (buffer.size,) if arena.is_shared else (self.seeds, buffer.size)
                parts[arena].append(jnp.asarray(keys.bits(given[buffer]), arena.dtype).reshape(shape))
        return [self._arena(arena, parts[arena]) for arena in self.sizes]

    def _arena(self, arena: Arena, parts: list[jax.Array]) -> jax.Array:
        if arena.is_shared:
            return jnp.concatenate(parts)
        rest = self.sizes[arena] - sum(part.shape[1] for part in parts)
        rows = jnp.concatenate([*parts, jnp.zeros((self.seeds, rest), arena.dtype)], axis=1)
        groups = math.ceil(self.seeds / self._lanes)
        rows = jnp.pad(rows, [(0, groups * self._lanes - self.seeds), (0, 0)])
        return rows.reshape(groups, self._lanes, self.sizes[arena]).swapaxes(1, 2)

    def read(self, arenas: list[jax.Array]) -> list[jax.Array]:
        """The leaves of each seed's records, with an axis of turns. It is a JAX function."""
        by_arena = dict(zip(self.sizes, arenas, strict=True))
        leaves = []
        for buffer, like in zip(self.translation.records, jax.tree.leaves(self.translation.split.record), strict=True):
            arena, start = self._places[buffer]
            part = by_arena[arena][:, start : start + self.turns * buffer.size].swapaxes(1, 2)
            rows = jax.lax.collapse(part, 0, 2)[: self.seeds]
            shape = jax.eval_shape(keys.bits, like).shape
            leaves.append(keys.from_numpy(rows.reshape(self.seeds, self.turns, *shape), like))
        return leaves
