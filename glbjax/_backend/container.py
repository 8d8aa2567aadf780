"""The limits that a container or a cluster job sets on this process, through Linux's control groups or `ulimit`."""

import functools
import itertools
import math
from pathlib import Path, PurePosixPath

import psutil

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
