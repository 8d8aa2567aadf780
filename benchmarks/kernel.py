"""What a thread of the kernel engine needs on an H100, and the cost of a late round on the host. It needs no GPU.

    python benchmarks/kernel.py

It exits 1 if a figure passes its limit.
"""

import io
import re
import sys
import time
import warnings

import jax
import numpy as np
from run import markdown

import glbjax as gb
from glbjax._backend.kernel.targets import compile_for_card
from glbjax.engine import kernels
from glbjax.engine.program import outline_of
from glbjax.rounds.spec import prepare
from glbjax.settings import Settings

# Policy, environment and features; then the most bytes of a thread, and the most seconds of NVRTC.
CASES = [
    ("SGLMPHE", "RandomArms", 5, 2500, 8),
    ("SGLMPHE", "ChangingArms", 5, 12_000, 15),
    ("OFUGLB", "ChangingArms", 2, 8000, 15),
]
HEADER = ["policy", "arms", "d", "registers", "local", "spills", "workspace", "together", "state", "NVRTC's seconds"]


def problem(env, dim):
    return getattr(gb.envs, env)(dim=dim, n_arms=20, theta_norm=3.0, family=gb.families.Bernoulli())


def compiled(kind, env, dim, most_bytes, most_seconds):
    """A row of the table, and whether it is within its limits. The local memory includes the room for the spills."""
    settings = Settings(horizon=10_000, precision="float32")
    spec = prepare(problem(env, dim), getattr(gb.policies, kind)(), {}, settings)
    outline = outline_of(spec, settings)
    translation = kernels.translation_of(outline)
    source = kernels.arenas_of(outline, outline.varying(), 32).source()
    report = io.StringIO()
    began = time.process_time()
    compile_for_card(source, "90", report)
    seconds = time.process_time() - began

    def total(words):
        return sum(map(int, re.findall(rf"(\d+) {words}", report.getvalue())))

    parts = [total("bytes stack frame"), total("bytes spill stores"), translation.workspace_bytes]
    numbers = [dim, total("registers"), *parts, sum(parts), kernels.state_bytes(outline, spec)]
    row = [kind, env, *(f"{number:,}" for number in numbers), f"{seconds:.1f}"]
    return row, sum(parts) <= most_bytes and seconds <= most_seconds


def late_rounds(kind, env, dim):
    """The microseconds of a round in the last fifth of 10,000 rounds, and of 100,000."""
    size = {"seeds": 4, "precision": "float32", "engine": "kernel"}
    tables = {
        rounds: gb.timing(problem(env, dim), getattr(gb.policies, kind)(), horizon=rounds, **size)
        for rounds in (10**4, 10**5)
    }
    return [table[f"until_{rounds}"].item() for rounds, table in tables.items()]


if __name__ == "__main__":
    warnings.simplefilter("ignore", gb.GuaranteeWarning)
    jax.config.update("jax_platforms", "cpu")
    rows, within = zip(*(compiled(*case) for case in CASES), strict=True)
    print(f"Bytes for each thread, in float32 with 20 arms, apart from the row buffers\n\n{markdown(HEADER, rows)}\n")
    costs = np.array([late_rounds(*case[:3]) for case in CASES[1:]])
    rows = [[case[0], *(f"{cost:.1f}" for cost in own)] for case, own in zip(CASES[1:], costs, strict=True)]
    print(markdown(["on changing arms, on the host", "µs at 10,000 rounds", "at 100,000"], rows))
    sys.exit(int(not all(within) or (costs[:, 1] > 1.1 * costs[:, 0]).any()))
