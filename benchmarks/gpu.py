"""For whoever has a GPU: tests that it agrees with the CPU, measures its speed, and writes a page that names the card.

    python benchmarks/gpu.py FILE [--rehearse]

`--rehearse` runs a small version on any device, to try the script.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the tests' process needs the card too

import jax
from run import markdown

import glbjax as gb
from glbjax._backend import machine

AIM = 1e8
# Policy, environment, features, rounds, and the seeds of a block.
CASES = [
    *[("SGLMPHE", "RandomArms", 5, 1000, width) for width in (4096, 32_768, 262_144)],
    ("SGLMPHE", "ChangingArms", 5, 10_000, 1024),
    ("OFUGLB", "RandomArms", 2, 1000, 4096),
    ("OFUGLB", "ChangingArms", 2, 10_000, 1024),
]
HEADER = ["policy", "arms", "features", "rounds", "block", "seed-rounds a second", "failed fits", "same bits twice"]


def agrees(rehearsing):
    tests = Path(__file__).parents[1] / "tests" / "test_devices.py"
    only = ["-k", "SGLMPHE-500"] if rehearsing else []
    return subprocess.run([sys.executable, "-m", "pytest", "-m", "agreement", tests, *only]).returncode == 0


def measured(kind, env, dim, horizon, width):
    """A row of the table, for one block on one card. The first run compiles, and the second is timed."""
    problem = getattr(gb.envs, env)(dim=dim, n_arms=20, theta_norm=3.0, family=gb.families.Bernoulli())

    def run():
        policy = getattr(gb.policies, kind)()
        return gb.simulate(problem, policy, horizon=horizon, seeds=width, block_size=width, record=[horizon], workers=1)

    first = run()
    began = time.perf_counter()
    second = run()
    rate = horizon * width / (time.perf_counter() - began)
    same = "yes" if first.regret.equals(second.regret) else "no"
    return [
        kind,
        env,
        f"{dim}",
        f"{horizon:,}",
        f"{width:,}",
        f"{rate:.2g}",
        f"{second.failed_fits.sum().item()}",
        same,
    ]


if __name__ == "__main__":
    page, rehearsing = Path(sys.argv[1]), "--rehearse" in sys.argv
    hardware = machine.hardware()
    if not hardware.is_accelerator and not rehearsing:
        sys.exit("JAX sees no GPU. If the driver is older than 580, try `make gpu CUDA=cuda12 VENV=.venv/cuda12`")
    passed = agrees(rehearsing)
    lines = [
        f"# {hardware.name}, with jax {jax.__version__}",
        f"The tests of agreement with the CPU {'passed' if passed else 'FAILED'}.",
        f"Each row has Bernoulli rewards and 20 arms. On an H100 the aim for SGLMPHE on RandomArms is {AIM:.0g}.",
    ]
    page.parent.mkdir(parents=True, exist_ok=True)
    rows = []
    for case in [("SGLMPHE", "RandomArms", 5, 100, 256)] if rehearsing else CASES:
        rows.append(measured(*case))
        page.write_text("\n\n".join([*lines, markdown(HEADER, rows)]) + "\n", encoding="utf-8")
    print(f"{page.read_text(encoding='utf-8')}\nThis is in {page}")
    sys.exit(int(not passed))
