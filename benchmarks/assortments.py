"""`GLMTSL` and `OFUMNLPlus` on assortments, against plain NumPy loops over one seed. Run it on one core:

    taskset -c 0 python benchmarks/assortments.py

The instance is that of Lee and Oh (2024): 100 fresh items of 5 features, and 3,000 rounds.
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
NUMPY_SEEDS = 8
SEEDS = 128
SETTINGS = {"15 places, equal revenues": (15, 1.0), "5 places, fresh revenues": (5, "uniform")}
POLICIES = {"GLMTSL": choice_models.LaplaceTS, "OFUMNLPlus": choice_models.OFUMNLPlus}


def mean_and_error(regrets):
    return f"{np.mean(regrets):.1f} ± {np.std(regrets, ddof=1) / len(regrets) ** 0.5:.1f}"


def main():
    warnings.simplefilter("ignore", gb.GuaranteeWarning)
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


if __name__ == "__main__":
    main()
