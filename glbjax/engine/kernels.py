"""The kernel engine's two programs: XLA starts a block, and one kernel advances it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from glbjax._backend.digests import digest
from glbjax._backend.executable import Executable
from glbjax._backend.kernel.program import Program
from glbjax._backend.kernel.stablehlo import Unsupported as Unsupported
from glbjax._backend.kernel.targets import WARP, Kernel, target_of
from glbjax._backend.kernel.translation import Translation, bytes_of
from glbjax.rounds.failures import Failures
from glbjax.rounds.jumps import run_of
from glbjax.rounds.loop import STOPS, Carry, Plan, Record, Setup
from glbjax.rounds.planning import row_buffers


def translate(setup: Setup, plan: Plan) -> Translation:
    """One seed's stretch of rounds as C++. It raises `Unsupported` if that has what a kernel cannot do."""

    def begin(setup: Setup, seed: Array, index: Array) -> tuple[Carry, Callable[..., tuple[Carry, Record]]]:
        run = run_of(setup, plan, seed, index)
        return run.start(), lambda carry, edges: run.stretch(carry, (edges[0], edges[1]))

    return Translation(begin, setup, np.uint32(0), np.uint32(0))


def state_bytes(translation: Translation, plan: Plan) -> int:
    """What a thread carries from round to round, apart from the rows of its row buffers."""
    rows = 0
    for history in row_buffers(translation.state.state, plan):
        leaves = [leaf for leaf in jax.tree.leaves(history) if leaf.shape[-1:] == (history.capacity,)]
        rows += sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)
    return bytes_of(translation.states) - rows


def program(translation: Translation, setup: Setup, plan: Plan, seeds: int, lanes: int = WARP) -> Program:
    """The layout of a block. Of the start's arguments, the setup may vary with the seed, and the index does."""
    varying = plan.varying or (False,) * len(jax.tree.leaves(setup))
    return Program(translation, (*varying, False, True), seeds, STOPS, lanes)


class Held(NamedTuple):
    """A block's carry as a kernel holds it, with copies of the two parts of a `Carry` that are read outside."""

    arenas: list[Array]
    played: Array | None = None
    failures: Failures | None = None


class Advance:
    """Called as XLA's `advance` is. The setup and the seeds are in the arenas already.

    Attributes:
        maps: About how many of the process's memory maps it holds.
        reserved_bytes: The device's memory that it takes beside its blocks.
        layout: A digest of its source, which fixes where each array lies in the arenas.
    """

    def __init__(self, kernel: Kernel, read: Executable, device: Any, layout: str) -> None:
        self.layout = layout
        self._kernel = kernel
        self._read = read
        self._device = device
        self.maps = read.maps
        self.reserved_bytes = kernel.reserved_bytes

    def __call__(
        self, setup: Setup, seed: Array, indices: Array, held: Held, edges: np.ndarray
    ) -> tuple[tuple[Held, Record], float]:
        seconds = self._kernel(len(indices), jax.device_put(edges, self._device), held.arenas)
        (played, failures, records), _ = self._read(held.arenas)
        return (Held(held.arenas, played, failures), records), seconds


def build(
    translation: Translation, precision: str, plan: Plan, arguments: tuple[Any, ...], device: Any
) -> tuple[Executable, Advance]:
    """The programs of a block, given their `arguments` (setup, seed, indices). Call it under `Programs.tracing`."""
    setup, _, indices = arguments
    target = target_of(device)
    block = program(translation, setup, plan, len(indices), target.lanes)

    def start(*given: Any) -> Held:
        return Held(block.start(*given))

    def read(arenas: list[Array]) -> tuple[Array, Failures, Record]:
        carry, records = block.read(arenas)
        return carry.played, carry.failures, records

    source = block.source()
    with ThreadPoolExecutor(1) as pool:
        kernel = pool.submit(Kernel, source, target)
        starting = jax.jit(start, out_shardings=indices.sharding).lower(*arguments)
        arenas = [
            jax.ShapeDtypeStruct(one.shape, one.dtype, sharding=indices.sharding) for one in starting.out_info.arenas
        ]
        reading = Executable(jax.jit(read).lower(arenas), precision, device, optimised=False)
        started = Executable(starting, precision, device, optimised=False)
        return started, Advance(kernel.result(), reading, device, digest([source]))
