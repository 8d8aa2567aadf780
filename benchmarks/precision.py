"""The cost of a round in each precision, on one core, at the default block size. The two take turns.

python benchmarks/precision.py
"""

import warnings

from run import markdown

import glbjax as gb

# Policy, environment, features and rounds.
CASES = [
    ("SGLMPHE", "RandomArms", 5, 1000),
    ("OFUGLB", "RandomArms", 2, 1000),
    ("SGLMPHE", "ChangingArms", 5, 10_000),
    ("OFUGLB", "ChangingArms", 2, 10_000),
]


def microseconds(kind, env, dim, horizon, precision):
    problem = getattr(gb.envs, env)(dim=dim, n_arms=20, theta_norm=3.0, family=gb.families.Bernoulli())
    seeds = 256 if env == "RandomArms" else 32
    runs = gb.simulate(
        problem, getattr(gb.policies, kind)(), horizon=horizon, seeds=seeds, precision=precision, workers=1
    )
    return 1e6 * runs.seconds.item() / horizon / seeds


if __name__ == "__main__":
    warnings.simplefilter("ignore", gb.GuaranteeWarning)
    rows = []
    for case in CASES:
        turns = [[microseconds(*case, precision) for precision in ("float64", "float32")] for _ in range(2)]
        double, single = map(min, zip(*turns, strict=True))
        rows.append([*map(str, case), f"{double:.3g}", f"{single:.3g}", f"{double / single:.2f}"])
    print(markdown(["policy", "arms", "d", "rounds", "float64, µs", "float32, µs", "ratio"], rows))
