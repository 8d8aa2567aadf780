"""The time and memory of a replay with context: `GLMTSL`, one seed, three items and two numeric context columns."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import glbjax as gb

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import made_up


def seconds(path):
    began = time.perf_counter()
    found = gb.replay(
        path, gb.policies.GLMTSL(), item="item", reward="click", propensity="p", context=["age", "income"], seeds=1
    )
    return time.perf_counter() - began, found.estimates.iloc[0]


if __name__ == "__main__":
    again = {}
    with tempfile.TemporaryDirectory() as folder:
        for rows in (100_000, 1_000_000):
            path = Path(folder, f"{rows}.csv")
            log, rates = made_up.user_log(np.random.default_rng(0), rows)
            log.to_csv(path, index=False, float_format="%.4f")
            first, row = seconds(path)
            again[rows], _ = seconds(path)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            print(
                f"{rows:,} rows: {first:.1f} s, and {again[rows]:.1f} s once compiled; peak memory {peak:.2f} GB; "
                f"value {row.value:.4f} against {rates.max(axis=1).mean():.4f} at best; "
                f"{row.failed_fits:.0f} failed fits"
            )
    print(f"a tenth of the rows takes {again[100_000] / again[1_000_000]:.2f} of the time")
