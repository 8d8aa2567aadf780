"""Times one contender in a process of its own, so that its compile time and peak memory are its own."""

import json
import os
import resource
import subprocess
import sys
import time


def measure(way, bandit, seeds=(None,), cores=None):
    """A record for each number of seeds. None stands for one of glbjax's blocks for each worker."""
    request = json.dumps({"way": way, "bandit": bandit, "seeds": seeds, "cores": cores})
    no_cache = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    return json.loads(subprocess.check_output([sys.executable, "-W", "ignore", __file__, request], env=no_cache))


def _records(way, bandit, seeds, cores):
    if cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    import contenders  # JAX counts the cores when it starts

    from glbjax._backend import machine

    bandit, compiling = contenders.Bandit(*bandit), 0.0
    for count in seeds:
        if count is None:
            width = machine.hardware().block_size(bandit.n_arms, bandit.dim, bandit.changing, False, bandit.changing)
            count = width * len(machine.workers(1, 0, ""))
        if way not in ("glbjax", "plain_vmap"):
            getattr(contenders, way)(bandit._replace(horizon=3), 1)()  # for its imports
        began = time.perf_counter()
        if way == "glbjax":
            contenders.compiled_pairing(bandit, seeds=count)
        play, times = getattr(contenders, way)(bandit, count), []
        compiling = time.perf_counter() - began if way == "plain_vmap" or not compiling else compiling
        # A first run also pays for imports, so only a long one is not repeated.
        while len(times) < 5 and sum(times) < (4 if len(times) < 2 else 1.5):
            began, regret = time.perf_counter(), play()
            times.append(time.perf_counter() - began)
        yield {
            **bandit._asdict(),
            "way": way,
            "seeds": count,
            "micros": 1e6 * min(times) / count / bandit.horizon,
            "regret": float(regret.mean()),
            "error": float(regret.std() / max(count - 1, 1) ** 0.5),
            "compile_seconds": compiling,
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3),
            "device": machine.hardware().name,
        }


if __name__ == "__main__":
    print(json.dumps(list(_records(**json.loads(sys.argv[1])))))
