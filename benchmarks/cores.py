"""Two cores over one, for sGLM-PHE (Bernoulli, d = 5, K = 20). It needs Linux."""

import os
import subprocess
import sys
import time


def _serve(cores):
    """Plays once for each line that it reads, and prints the seconds."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    import contenders  # JAX counts the cores when it starts

    contenders.compiled_pairing(bandit := contenders.Bandit("SGLMPHE", 5, 20, 2000))
    play = contenders.glbjax(bandit, 1024)
    for _ in sys.stdin:
        began = time.perf_counter()
        play()
        print(time.perf_counter() - began, flush=True)


def speed_up():
    """At the best of five runs each, which take turns so that both meet the same load. None if it cannot be told."""
    if not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2:
        return None

    def start(cores):
        command = [sys.executable, "-W", "ignore", __file__, str(cores)]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def seconds(process):
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    with start(1) as one, start(2) as two:
        _, *turns = [(seconds(one), seconds(two)) for _ in range(6)]
    alone, both = map(min, zip(*turns, strict=True))
    return alone / both


if __name__ == "__main__":
    _serve(int(sys.argv[1])) if sys.argv[1:] else print(speed_up())
