"""What the hardware allows: devices, workers, memory and the size of a block."""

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

    def block_size(self, n_arms: int, dim: int, keeps_rows: bool, uneven_work: bool, arms_change: bool) -> int:
        """Seeds per block. Bits depend on it, so it follows the problem and the kind of device, and nothing else."""
        entries = n_arms * dim + dim**2
        if self.platform != "cpu":
            # A GPU needs thousands of seeds to be busy.
            return 1024 if keeps_rows else _power_of_two(2**23 / entries, least=64, most=32_768)
        if keeps_rows:
            # With more features the rows are read more often, a seed at a time, so a wider block would gain little.
            few_features = 3 if uneven_work else 8
            return 32 if dim <= few_features else 16
        if arms_change:
            return 32
        # On a CPU the solver's operands should stay near the cache.
        least = 64 if dim <= 32 else 32
        most = 128 if uneven_work else 256
        return _power_of_two(2**17 / entries, least, most)

    @property
    def rounds_a_second(self) -> float:
        """Roughly how many seed-rounds one worker plays in a second on fixed arms."""
        return 1e6 if self.platform == "cpu" else 1e8

    @property
    def portion_size(self) -> int:
        """The seeds that one point of a sweep has in a block that the points share."""
        return 8 if self.platform == "cpu" else 64


def _power_of_two(size: float, least: int, most: int) -> int:
    return min(most, max(least, 2 ** int(math.log2(size))))


def hardware() -> Hardware:
    if platform() == "cpu":
        return Hardware("cpu", f"cpu ({architecture()})")
    return Hardware(platform(), devices()[0].device_kind)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def host_memory() -> int:
    return psutil.virtual_memory().available


def _device_memory(device: Any) -> int:
    stats = device.memory_stats() or {}
    return stats["bytes_limit"] - stats.get("bytes_in_use", 0) if "bytes_limit" in stats else host_memory()


def require(needed: int, subject: str, advice: str = "", available: int | None = None) -> None:
    """Refuses what does not fit in memory."""
    available = host_memory() if available is None else available
    if needed <= available:
        return
    message = f"{subject} would need about {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is available"
    raise InputError(f"{message}; {advice}" if advice else message)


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
