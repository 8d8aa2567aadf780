"""Two cores over one, for sGLM-PHE (Bernoulli, d = 5, K = 20). It needs Linux."""

import contextlib
import os
import time

from contenders import Bandit, compiled_job, glbjax


def _confine(cores):
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)


def speed_up():
    """At the best of five runs each, which take turns so that both meet the same load. None if it cannot be told."""
    if not hasattr(os, "sched_getaffinity") or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        return None
    compiled_job(bandit := Bandit("SGLMPHE", 5, 20, 2000))
    play, times = glbjax(bandit, 1024), {1: [], 2: []}
    play()
    for count in (1, 2) * 5:
        _confine(cores[:count])
        began = time.perf_counter()
        play()
        times[count].append(time.perf_counter() - began)
    _confine(cores)
    return min(times[1]) / min(times[2])


if __name__ == "__main__":
    print(speed_up())
