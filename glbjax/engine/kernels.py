"""The kernel engine's two programs: XLA starts a block, and one kernel advances it."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from glbjax._backend import machine
from glbjax._backend.digests import digest
from glbjax._backend.executable import executable
from glbjax._backend.kernel.stablehlo import Unsupported
from glbjax._backend.kernel.targets import WARP, Kernel, target_of
from glbjax._backend.kernel.translation import Arenas, Translation
from glbjax._backend.split import Leaves
from glbjax.engine.program import Outline, Program
from glbjax.rounds.loop import STOPS
from glbjax.rounds.spec import RunSpec, row_buffers


@functools.lru_cache(maxsize=128)
def translation_of(outline: Outline) -> Translation | str:
    """One seed's stretch of rounds as C++, or else a text that says what in it a kernel cannot do."""
    try:
        split = outline.traced_for(machine.THREAD)
        with outline.tracing():
            return Translation(split)
    except Unsupported as error:
        return str(error)
    except Exception as error:  # the same code has been traced for XLA, so the fault is the translator's
        return f"this code, on which its translator failed with {error!r}"


def state_bytes(outline: Outline, spec: RunSpec) -> int:
    """What a thread carries from round to round, apart from the rows of its row buffers."""
    rows = 0
    for history in row_buffers(outline.carry.state, spec.decisions or spec.horizon):
        rows += machine.bytes_of([leaf for leaf in jax.tree.leaves(history) if leaf.shape[-1:] == (history.capacity,)])
    return machine.bytes_of(outline.carry) - rows


def arenas_of(outline: Outline, varying: Sequence[bool], seeds: int, lanes: int = WARP) -> Arenas:
    """Where the arrays of a block lie."""
    translation = translation_of(outline)
    assert isinstance(translation, Translation)
    with outline.tracing():
        return Arenas(translation, varying, seeds, STOPS, lanes)


def for_kernel(outline: Outline, varying: Sequence[bool], seeds: int, device: Any) -> Program:
    """The programs of a block of that many seeds. All that it needs lies in its arenas, which are its carry."""
    target = target_of(device)
    arenas = arenas_of(outline, varying, seeds, target.lanes)
    source = arenas.source()
    with ThreadPoolExecutor(1) as pool, outline.tracing():
        compiling = pool.submit(Kernel, source, target)
        code, shapes = jax.make_jaxpr(arenas.start, return_shape=True)(outline.split.block_arguments(varying, seeds))
        starting = executable(code, device, optimised=False)
        reading = executable(jax.make_jaxpr(arenas.read)(shapes), device, optimised=False)
    kernel = compiling.result()

    def start(arguments: Leaves) -> tuple[Leaves, Leaves]:
        return [], starting(*jax.device_put(arguments, device))[0]

    def advance(_: Leaves, carry: Leaves, edges: np.ndarray) -> tuple[Leaves, Leaves, float]:
        seconds = kernel(seeds, jax.device_put(edges, device), carry)
        return carry, reading(*carry)[0], seconds

    return Program(start, advance, starting.maps + reading.maps, kernel.reserved_bytes, digest([source]))
