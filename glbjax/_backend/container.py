"""The limits that a container or a cluster job sets on this process, through Linux's control groups."""

import functools
import math
from pathlib import Path, PurePosixPath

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


@functools.cache
def memory_limit() -> float:
    """The bytes that the process may use; infinite if there is no limit."""
    limit = math.inf
    for folder in _folders():
        for word in _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes"):
            if word.isdigit():
                limit = min(limit, int(word))
    return limit
