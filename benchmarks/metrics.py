"""The time of a run that records a metric, over that of the plain run. It exits 1 if `EstimationError` costs 10%."""

import sys
import time

import numpy as np

import glbjax as gb

REPEATS = 15
env = gb.envs.RandomArms(dim=5, n_arms=20, theta_norm=3.0, family=gb.families.Bernoulli())


def seconds(metrics):
    began = time.perf_counter()
    gb.simulate(env, gb.policies.SGLMPHE(), horizon=1000, seeds=1024, metrics=metrics, progress=False)
    return time.perf_counter() - began


ratios = {}
for kind in gb.metrics.__all__:
    # The two take turns, so that they meet the same load. The first pair compiles.
    pairs = [(seconds({"metric": getattr(gb.metrics, kind)()}), seconds(None)) for _ in range(REPEATS + 1)]
    ratios[kind] = np.median([recording / plain for recording, plain in pairs[1:]])
    print(f"{kind:19} {ratios[kind]:.2f} times the plain run's time", flush=True)
sys.exit(int(ratios["EstimationError"] > 1.1))
