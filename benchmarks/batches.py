"""`GLMTSL` in batches, on 20 fresh logistic arms with 5 features, for 10,000 rounds.

taskset -c 0 python benchmarks/batches.py speed    # against no batches, on one core
python benchmarks/batches.py regret                # against the figures of a separate NumPy version
"""

import sys
import warnings

import jax
import numpy as np

import glbjax as gb
from glbjax.envs import Delayed

HORIZON = 10_000
ARMS = gb.envs.ChangingArms(dim=5, n_arms=20, theta_norm=3.0, sampler="sphere", family=gb.families.Bernoulli())
SCHEDULES = {
    "equal, 100": ({"batch": 100}, (80, 2), (57, 1)),
    "equal, 10": ({"batch": 1000}, (418, 2), (413, 2)),
    "equal, 4": ({"batch": 2500}, (1014, 3), (1012, 2)),
    "geometric, 4": ({"batch": "geometric", "n_batches": 4}, (123, 7), (89, 8)),
    "minimax, 4": ({"batch": "minimax", "n_batches": 4}, (113, 4), (90, 3)),
    "doubling, 15": ({"batch": "doubling"}, (62, 2), (34, 2)),
}
"""The keywords of each, and the mean regret and its standard error over 32 seeds for `GLMTSL` and for `Greedy`."""


def regret():
    print("| batches | GLMTSL's reference | glbjax | Greedy's reference | glbjax |")
    policies = {"GLMTSL": gb.policies.GLMTSL(), "Greedy": gb.policies.Greedy()}
    for label, (keywords, *references) in SCHEDULES.items():
        runs = gb.simulate(Delayed(ARMS, **keywords), policies, horizon=HORIZON, seeds=128, progress=False)
        cells = [label]
        for (mean, error), own in zip(references, runs.regret.values[0, :, :, -1], strict=True):
            cells += [f"{mean} ± {error}", f"{own.mean():.0f} ± {own.std(ddof=1) / len(own) ** 0.5:.0f}"]
        print("|", " | ".join(cells), "|", flush=True)


def mean_of_ten(key):
    return 10 * jax.random.exponential(key)


def speed():
    """The runs take turns, and each has the median of three."""
    envs = {"none": ARMS} | {label: Delayed(ARMS, **row[0]) for label, row in SCHEDULES.items() if label.endswith(" 4")}
    envs["random delays"] = Delayed(ARMS, delay=mean_of_ten, max_delay=100)
    turns = [gb.simulate(envs, gb.policies.GLMTSL(), horizon=HORIZON, seeds=64, progress=False) for _ in range(3)]
    seconds = np.median([runs.seconds.values[:, 0] for runs in turns], axis=0)
    print("| batches | µs a round | times as fast |")
    for label, own in zip(envs, seconds, strict=True):
        print(f"| {label} | {1e6 * own / (64 * HORIZON):.2f} | {seconds[0] / own:.1f} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", gb.GuaranteeWarning)
    {"speed": speed, "regret": regret}[sys.argv[1]]()
