"""How sGLM-PHE's time grows with the horizon on fixed arms (Bernoulli, d = 5, K = 20), and its peak memory."""

import resource
import sys
import time

import numpy as np

import glbjax as gb


def seconds(env, horizon, seeds):
    """The wall time of a run, after a short one has compiled the code."""
    gb.simulate(env, gb.policies.SGLMPHE(), horizon=10, seeds=1, precision="float32", progress=False)
    began = time.perf_counter()
    runs = gb.simulate(env, gb.policies.SGLMPHE(), horizon=horizon, seeds=seeds, precision="float32", progress=False)
    assert not runs.failed_fits.any()
    return time.perf_counter() - began


def compare(env, short, long, seeds):
    times = seconds(env, short, seeds), seconds(env, long, seeds)
    print(
        f"{type(env).__name__}, {seeds:,} seeds: {times[0]:.1f} s for {short:,} rounds, {times[1]:.1f} s for "
        f"{long:,}, {times[1] / times[0]:.1f} times as long",
        flush=True,
    )


arms = np.random.default_rng(0).normal(size=(20, 5))
arms /= np.linalg.norm(arms, axis=1, keepdims=True)
compare(gb.envs.FixedArms(arms, np.full(5, 3 / np.sqrt(5)), gb.families.Bernoulli()), 10_000, 100_000, 4096)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(f"peak memory of the process, compiling included: {peak / 1e9:.2f} GB")
