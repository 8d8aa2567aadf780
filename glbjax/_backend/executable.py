"""A compiled program that several threads may call at once."""

import contextlib
import re
import threading
import time
from typing import Any

import jax

from glbjax._backend import machine
from glbjax._backend.compiling import compiler_options, memory_maps
from glbjax._backend.precision import numerics

# A batched LAPACK call spreads its matrices over XLA's thread pool and waits for them, often on a thread of that same
# pool. With such a call on every thread the process hangs for good, so these programs take turns.
_HANGS = jax.__version_info__ < (0, 12, 2)
_LAPACK_TURNS = threading.BoundedSemaphore(max(1, machine.cores() // 2))
_BATCHED_LAPACK = re.compile(r"@lapack_.* : \(tensor<\d+x\d+x\d")


class Executable:
    """Compiles lowered code for a device. A call gives its finished results, and the seconds that they took.

    Args:
        lowered: The code, as `jax.jit(...).lower` gives it under `compiling.tracing`.
        precision: The precision that it was traced in.
        device: Where it will run.
        optimised: Whether it runs for long enough to repay optimising.

    Attributes:
        compiled: The program itself.
        maps: About how many of the process's memory maps it holds.
        reserved_bytes: The device's memory that it takes beside its arrays.
        layout: How it holds a carry, which is as the traced code has it.
    """

    reserved_bytes = 0
    layout = "arrays"

    def __init__(self, lowered: Any, precision: str, device: Any, optimised: bool = True) -> None:
        options = compiler_options(device.platform, optimised)
        text = lowered.as_text()
        self.maps = memory_maps(text)
        self._precision = precision
        self._takes_turns = _HANGS and bool(_BATCHED_LAPACK.search(text))
        with numerics(precision):
            self.compiled = lowered.compile(options)

    def __call__(self, *arguments: Any) -> tuple[Any, float]:
        turn = _LAPACK_TURNS if self._takes_turns else contextlib.nullcontext()
        with numerics(self._precision), turn:
            began = time.perf_counter()
            results = jax.block_until_ready(self.compiled(*arguments))
            return results, time.perf_counter() - began
