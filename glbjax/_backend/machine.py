"""What the hardware and a container's limits allow: devices, workers, memory and the size of a block."""

import functools
import itertools
import math
import os
from pathlib import Path, PurePosixPath
from platform import machine as architecture
from typing import Any, NamedTuple

import jax
import psutil

from glbjax.errors import InputError

CPU = "cpu"
GPU = "gpu"
THREAD = "thread"
"""The platform of code that one thread of a kernel runs, for one seed."""

XLA = "xla"
KERNEL = "kernel"
DRAFT = "draft"
PYTHON = "python"
ENGINES = (XLA, KERNEL, DRAFT, PYTHON)

_CACHED_ENTRIES = {"float32": 2**17, "float64": 2**13}
"""About the most features in a CPU's block. In float64, 256 seeds of 20 by 5 take twice as long for each as 64 do."""
SHARES_THE_CARD = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
"""The environment of a second process on a card, most of whose memory the first has taken."""
_KERNELS_FOR_A_CARD = 32
"""A block of a kernel has 1,024 seeds or more, and an H100 runs about 34,000 such threads at once."""


def devices() -> list[Any]:
    """The devices to run on: the one that `jax.default_device` names, else all of the default backend's."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return list(jax.local_devices(backend=chosen))
    return [chosen]


def is_nvidia(device: Any) -> bool:
    return device.platform == GPU and "cuda" in device.client.platform_version.lower()


def local_platform() -> str:
    return str(devices()[0].platform)


traced_for = jax.make_user_context(None)
"""The platform that will run the code being traced, if that is set. JAX's caches of traces tell platforms apart."""


def platform() -> str:
    """The platform to write code for. On a cluster it is the workers', and may not be this machine's."""
    return traced_for.value or local_platform()


def in_thread() -> bool:
    """Whether the code being traced is for one thread of a kernel, which has one seed and no vectors."""
    return traced_for.value == THREAD


class Hardware(NamedTuple):
    """A kind of device."""

    platform: str
    name: str
    is_nvidia: bool = False

    @property
    def is_accelerator(self) -> bool:
        """Whether it takes thousands of seeds to keep it busy, so that a narrower block would be no faster."""
        return self.platform != CPU

    def block_size(
        self,
        n_arms: int,
        dim: int,
        keeps_rows: bool,
        uneven_work: bool,
        arms_change: bool,
        shared: bool = False,
        precision: str = "float32",
    ) -> int:
        """Seeds per block. Bits depend on it, so it follows the problem and the kind of device, and nothing else.

        `shared` says that the points of a sweep share a block.
        """
        entries = n_arms * dim + dim**2
        if self.is_accelerator:
            # One pairing usually has a few thousand seeds, and a whole sweep many more.
            if keeps_rows:
                return _power_of_two(2**23 / entries, least=64, most=4096 if shared else 1024)
            return _power_of_two(2**23 / entries, least=64, most=32_768 if shared else 4096)
        if keeps_rows:
            # With more features the rows are read more often, a seed at a time, so a wider block would gain little.
            few_features = 3 if uneven_work else 8
            return 32 if dim <= few_features else 16
        if arms_change:
            return 32
        # On a CPU the solver's operands should stay near the cache.
        least = 64 if dim <= 32 else 32
        most = 128 if uneven_work else 256
        return _power_of_two(_CACHED_ENTRIES[precision] / entries, least, most)

    def widest_block(self, working_bytes: int, owed_bytes: int) -> int:
        """The most seeds for a large state, such as a network, or for long batches, whose feedback must be kept.

        On a CPU the states should stay near the cache. The feedback need only fit in memory.
        """
        working_room, owed_room = (2**31, 2**32) if self.is_accelerator else (2**23, 2**28)
        return _power_of_two(min(working_room / max(working_bytes, 1), owed_room / max(owed_bytes, 1)), 1, 2**20)

    @property
    def portion_size(self) -> int:
        """The seeds that one point of a sweep has in a block that the points share."""
        return 64 if self.is_accelerator else 8


def _power_of_two(size: float, least: int, most: int) -> int:
    return min(most, max(least, 2 ** int(math.log2(size))))


def hardware() -> Hardware:
    if local_platform() == CPU:
        return Hardware(CPU, f"cpu ({architecture()})")
    return Hardware(local_platform(), devices()[0].device_kind, is_nvidia(devices()[0]))


def cores() -> int:
    """Those that the process may run on, or fewer if it has a quota of time."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, cpu_quota()))


def host_memory() -> int:
    """The bytes that are free on the machine, and within the process's own limits."""
    return int(max(0, min(psutil.virtual_memory().available, free_memory(), free_addresses())))


def _device_memory(device: Any) -> int:
    stats = device.memory_stats() or {}
    return stats["bytes_limit"] - stats.get("bytes_in_use", 0) if "bytes_limit" in stats else host_memory()


def bytes_of(tree: Any) -> int:
    """Those of all the arrays, or of their shapes, in a pytree."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def require(needed: int, subject: str, advice: str = "", available: int | None = None) -> None:
    """Refuses what does not fit in memory."""
    available = host_memory() if available is None else available
    if needed <= available:
        return
    message = f"{subject} would need about {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is available"
    raise InputError(f"{message}; {advice}" if advice else message)


def workers(
    block_bytes: int, result_bytes: int, subject: str, wanted: int | None = None, has_kernels: bool = False
) -> list[Any]:
    """The device of each worker thread: one for each GPU, or one for each core, as far as memory allows.

    `wanted` takes the place of the number of cores, or limits the number of GPUs. With `has_kernels`, each GPU gets
    many workers, since it takes many kernels at once to fill it.
    """
    found = devices()
    advice = "lower block_size or the horizon"
    if found[0].platform != CPU:
        found = found[:wanted]
        available = min(map(_device_memory, found))
        require(block_bytes, subject, advice, available)
        return found * min(_KERNELS_FOR_A_CARD if has_kernels else 1, available // block_bytes)
    available = host_memory() - result_bytes
    require(block_bytes, subject, advice, available)
    count = min(wanted or max(cores(), len(found)), available // block_bytes)
    return [found[i % len(found)] for i in range(count)]


MEMBERSHIP = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")


def _words(path: Path) -> list[str]:
    """The words of a file. There are none if there is no such file, as on other systems."""
    try:
        return path.read_text("utf-8").split()
    except OSError:
        return []


def _folders() -> list[Path]:
    """Those of the groups that the process is in, and of the groups above them, whose limits hold too."""
    folders = []
    for line in _words(MEMBERSHIP):
        controllers, _, name = line.partition(":")[2].partition(":")
        group = PurePosixPath(name.lstrip("/"))
        folders += [GROUPS / controllers / place for place in (group, *group.parents)]
    return folders


@functools.cache
def cpu_quota() -> float:
    """The cores' worth of time that the process may use; infinite if there is no quota."""
    quota = math.inf
    for folder in _folders():
        # The first file is that of version 2 of control groups, and the others are version 1's.
        words = _words(folder / "cpu.max") + _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():
            quota = min(quota, int(words[0]) / int(words[1]))
    return quota


def free_memory() -> float:
    """The bytes that are left within its limits, which all of a container's processes share; infinite with no limit."""
    free = math.inf
    for folder in _folders():
        limit = _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes")
        if not (limit and limit[0].isdigit()):
            continue
        used = _words(folder / "memory.current") + _words(folder / "memory.usage_in_bytes")
        # The usage includes cached files, which the system gives up when memory is needed.
        statistics = dict(itertools.pairwise(_words(folder / "memory.stat")))
        names = [name for name in statistics if name.endswith("active_file")]
        totals = [name for name in names if name.startswith("total_")]
        cached = sum(int(statistics[name]) for name in totals or names)
        usage = int(used[0]) - cached if used else psutil.Process().memory_info().rss
        free = min(free, int(limit[0]) - usage)
    return free


def free_addresses() -> float:
    """The bytes that `ulimit -v` and `ulimit -d` leave to the process; infinite if they are not set."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return math.inf
    process = psutil.Process()
    used = process.memory_info()
    limits = [(process.rlimit(psutil.RLIMIT_AS)[0], used.vms), (process.rlimit(psutil.RLIMIT_DATA)[0], used.data)]
    return min((limit - taken for limit, taken in limits if limit != psutil.RLIM_INFINITY), default=math.inf)
