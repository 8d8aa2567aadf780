"""A block of seeds around a translated step: where its arrays lie, and the kernel that steps each seed."""

import collections
import importlib.resources
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from glbjax._backend import keys
from glbjax._backend.kernel.code import Buffer
from glbjax._backend.kernel.translation import Translation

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


class Program:
    """A kernel that takes `turns` steps for each seed. Step i is given edges[i] and edges[i + 1].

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
        self._is_own = translation.depend_on(varying)
        self.sizes = collections.Counter[Arena]()
        self._places: dict[Buffer, tuple[Arena, int]] = {}
        for buffer, is_own in zip(translation.constants, self._is_own, strict=True):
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

    def start(self, *arguments: Any) -> list[jax.Array]:
        """The arenas of a block that has taken no step. It is a JAX function."""
        translation = self.translation
        in_axes = [0 if varies else None for varies in self._varying]
        out_axes = ([0 if is_own else None for is_own in self._is_own], 0)
        constants, state = jax.vmap(translation.start, in_axes, out_axes)(*jax.tree.leaves(arguments))
        given = dict(zip(translation.constants + translation.states, constants + state, strict=True))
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

    def read(self, arenas: list[jax.Array]) -> tuple[Any, Any]:
        """Each seed's state, and its records with an axis of turns. It is a JAX function."""
        by_arena = dict(zip(self.sizes, arenas, strict=True))

        def tree(buffers: list[Buffer], like: Any, turns: tuple[int, ...]) -> Any:
            shapes, structure = jax.tree.flatten(like)
            leaves = []
            for buffer, own in zip(buffers, shapes, strict=True):
                arena, start = self._places[buffer]
                part = by_arena[arena][:, start : start + math.prod(turns) * buffer.size].swapaxes(1, 2)
                rows = jax.lax.collapse(part, 0, 2)[: self.seeds]
                shape = jax.eval_shape(keys.bits, own).shape
                leaves.append(keys.from_numpy(rows.reshape(self.seeds, *turns, *shape), own))
            return jax.tree.unflatten(structure, leaves)

        state = tree(self.translation.states, self.translation.state, ())
        return state, tree(self.translation.records, self.translation.record, (self.turns,))
