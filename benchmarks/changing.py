"""A round's cost on changing arms (Bernoulli, K = 20), on one core: over a whole run, and early and late in it."""

import warnings

import numpy as np
from contenders import Bandit, compiled_pairing
from policies import clocked

import glbjax as gb

warnings.simplefilter("ignore", gb.GuaranteeWarning)

CASES = [
    ("SGLMPHE", 5, 100_000),
    ("GLMTSL", 20, 10_000),
    ("OFUGLB", 2, 100_000),
    ("OFUGLB", 10, 3000),
    ("GLBOMD", 5, 100_000),
]

if __name__ == "__main__":
    print(
        "| policy | features | rounds | whole run, µs | first tenth, µs | last tenth, µs |\n|---|---|---|---|---|---|"
    )
    for kind, dim, horizon in CASES:
        pairing = compiled_pairing(Bandit(kind, dim, 20, horizon, True), getattr(gb.policies, kind)())
        tenths = np.arange(1, 11) * horizon // 10
        clock = np.interp(tenths, *clocked(pairing, np.arange(100, horizon + 1, 100)))
        micros = 1e6 * np.diff(clock, prepend=0) / (horizon / 10) / pairing.block_size
        times = " | ".join(f"{value:.3g}" for value in (micros.mean(), micros[0], micros[-1]))
        print(f"| `{kind}` | {dim} | {horizon:,} | {times} |", flush=True)
