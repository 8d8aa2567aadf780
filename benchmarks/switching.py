"""A billion rounds of rarely switching sGLM-PHE (Bernoulli, d = 5, K = 20): its time, and the choice of its scale.

python benchmarks/switching.py [scales]
"""

import sys
import time

began = time.perf_counter()

import glbjax as gb  # noqa: E402

env = gb.envs.RandomArms(dim=5, n_arms=20, theta_norm=3.0, family=gb.families.Bernoulli())
decades = [10**power for power in range(3, 10)]
runs = gb.simulate(env, gb.policies.SGLMPHERS(), horizon=10**9, seeds=1024, record=decades, record_refits=True)
print(f"1,024 seeds: {time.perf_counter() - began:.1f} s, of which compiling is {runs.compile_seconds.item():.1f} s")
refits = runs.refits_so_far.squeeze()
print("rounds     ", decades)
print("mean refits", refits.mean("seed").values.round(1))
print("most refits", refits.max("seed").values)
print("bound      ", gb.theory.switch_bound(env, horizon=decades).round(1))

if sys.argv[1:] == ["scales"]:
    scales = gb.sweep(gb.policies.SGLMPHERS(), scale=[1, 2, 3, 4, 5, 6, 8])
    print(gb.summary(gb.simulate(env, scales, horizon=10**9, seeds=16_384, record=decades)).to_string())
