"""Assortments, outcomes, lists and slates against NumPy.

taskset -c 0 python benchmarks/assortments.py speed    # against loops over one seed, on one core
python benchmarks/assortments.py regret                # against the figures of separate NumPy versions
python benchmarks/assortments.py coverage              # how often theta* escapes from the likelihood-ratio set
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np

import glbjax as gb

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import choice_models

HORIZON = 3000
NUMPY_SEEDS = 6
SEEDS = 64
SETTINGS = {"15 places, equal revenues": (15, 1.0), "5 places, fresh revenues": (5, "uniform")}
POLICIES = {"GLMTSL": choice_models.LaplaceTS, "OFUMNLPlus": choice_models.OFUMNLPlus}


def mean_and_error(regrets):
    return f"{np.mean(regrets):.1f} ± {np.std(regrets, ddof=1) / len(regrets) ** 0.5:.1f}"


def speed():
    """On the instance of Lee and Oh (2024): 100 fresh items of 5 features."""
    print("| instance | policy | NumPy, µs a round | glbjax | ratio | NumPy's regret | glbjax's |")
    for label, (size, revenues) in SETTINGS.items():
        env = gb.envs.Assortments(choice_models.ClippedItems(), size=size, revenues=revenues)
        for name, by_hand in POLICIES.items():
            began = time.perf_counter()
            regrets = [choice_models.play(by_hand, size, revenues, HORIZON, seed) for seed in range(NUMPY_SEEDS)]
            slow = (time.perf_counter() - began) / (NUMPY_SEEDS * HORIZON)
            runs = gb.simulate(env, getattr(gb.policies, name)(), horizon=HORIZON, seeds=SEEDS, progress=False)
            fast = runs.seconds.item() / (SEEDS * HORIZON)
            own = mean_and_error(runs.regret.isel(t=-1).values.ravel())
            times = f"{1e6 * slow:,.0f} | {1e6 * fast:.1f} | {slow / fast:.0f}"
            print(f"| {label} | {name} | {times} | {mean_and_error(regrets)} | {own} |", flush=True)


def regret():
    print("| problem | policy | reference | glbjax | agrees | refits | failed fits |")
    for problem, (env, horizon, rows) in choice_models.reference_figures().items():
        for label, (policy, mean, error) in rows.items():
            runs = gb.simulate(env, policy, horizon=horizon, seeds=64, progress=False)
            own = runs.regret.isel(t=-1).values.ravel()
            cells = [problem, label, f"{mean} ± {error}", mean_and_error(own), choice_models.agrees(own, mean, error)]
            print("", *cells, f"{runs.refits.mean():.1f}", runs.failed_fits.sum().item(), "", sep=" | ", flush=True)


def coverage():
    """With a third of the radius, escapes show that they would be seen."""
    items = gb.envs.ChangingArms(dim=2, n_arms=6, theta_norm=2.0, norm_bound=3.0, family=gb.families.Bernoulli())
    envs = {
        "assortments": gb.envs.Assortments(items, size=3, revenues="uniform"),
        "outcomes": gb.envs.Outcomes(items, theta=[[1.5, -1], [0, 1]], revenues=[1, 0.4], norm_bound=3.0),
        "cascade": gb.envs.Lists(items, size=3, feedback="cascade"),
    }
    policies = gb.sweep(gb.policies.OFUGLB(), scale=[1, 0.3])
    runs = gb.simulate(envs, policies, horizon=30, seeds=2048, coverage=True, progress=False)
    print(runs.escaped.mean("seed").to_pandas(), f"\nfailed fits: {runs.failed_fits.sum().item()}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", gb.GuaranteeWarning)
    {"speed": speed, "regret": regret, "coverage": coverage}[sys.argv[1]]()
