"""What the hardware allows: devices, workers, memory and the width of a block."""

import math
import os
from platform import machine as architecture
from typing import Any, NamedTuple

import jax
import psutil

from glbjax.errors import InputError


def devices() -> list[Any]:
    """The devices to run on: the one that `jax.default_device` names, else all of the default backend's."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return list(jax.local_devices(backend=chosen))
    return [chosen]


def platform() -> str:
    return str(devices()[0].platform)


class Hardware(NamedTuple):
    """A kind of device."""

    platform: str
    name: str


def hardware() -> Hardware:
    return Hardware(platform(), f"cpu ({architecture()})" if platform() == "cpu" else devices()[0].device_kind)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def block_width(on_cpu: bool, n_arms: int, dim: int, keeps_rows: bool, costly: bool) -> int:
    """Seeds per block. Bits depend on it, so it follows the problem and the kind of device, and nothing else."""
    if keeps_rows:
        return (8 if costly else 16) if on_cpu else 1024
    # On a CPU the solver's operands should stay near the cache. A GPU needs thousands of seeds to be busy.
    budget, least, most = (2**17, 64 if dim <= 32 else 32, 128 if costly else 256) if on_cpu else (2**23, 64, 32_768)
    return min(most, max(least, 2 ** int(math.log2(budget / (n_arms * dim + dim**2)))))


def host_memory() -> int:
    return psutil.virtual_memory().available


def _device_memory(device: Any) -> int:
    stats = device.memory_stats() or {}
    return stats["bytes_limit"] - stats.get("bytes_in_use", 0) if "bytes_limit" in stats else host_memory()


def require(needed: int, subject: str, advice: str = "", available: int | None = None) -> None:
    """Refuses what does not fit in memory."""
    available = host_memory() if available is None else available
    if needed > available:
        raise InputError(
            f"{subject} would need about {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is "
            f"available{'; ' if advice else ''}{advice}"
        )


def workers(block_bytes: int, result_bytes: int, subject: str) -> list[Any]:
    """The device of each worker thread: one for each GPU, or one for each core, as far as memory allows."""
    found = devices()
    advice = "lower block_size or the horizon"
    if found[0].platform != "cpu":
        require(block_bytes, subject, advice, min(map(_device_memory, found)))
        return found
    available = host_memory() - result_bytes
    require(block_bytes, subject, advice, available)
    count = min(max(cores(), len(found)), available // block_bytes)
    return [found[i % len(found)] for i in range(count)]
