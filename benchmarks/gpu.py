"""For whoever has a GPU: tests that its engines agree, measures their speed, and writes a page that names the card.

    python benchmarks/gpu.py FILE [--rehearse]

`--rehearse` runs a small version on any device, to try the script. Each way of running has its own process, since XLA
reads its flags once, and since a way that crashes should cost only its own column.
"""

import itertools
import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the other processes need the card too

import jax
from run import markdown

import glbjax as gb
from glbjax._backend import machine

BUFFERS = "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CONDITIONAL,WHILE"
# For each column, its engine and what it adds to the environment.
WAYS = {
    "kernel": ("kernel", {}),
    "XLA": ("xla", {}),
    "XLA with command buffers": ("xla", {"XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {BUFFERS}"}),
    f"this machine's {machine.cores()} cores": ("xla", {"JAX_PLATFORMS": "cpu"}),
}
# Policy, environment, features and rounds.
PAIRINGS = [
    ("SGLMPHE", "RandomArms", 5, 1000),
    ("SGLMPHE", "ChangingArms", 5, 1000),
    ("OFUGLB", "ChangingArms", 2, 1000),
]
SEEDS = (1024, 32_768, 262_144)
PRECISIONS = ("float32", "float64")
LONGEST = 120
"""A run that would take more seconds, at the speed of the last one, is left out."""


def cases(rehearsing):
    if rehearsing:
        return [(("SGLMPHE", "RandomArms", 5, 100), "float32", seeds) for seeds in (8, 32)]
    return list(itertools.product(PAIRINGS, PRECISIONS, SEEDS))


def agrees(rehearsing):
    """Runs the tests of agreement. Most of their time is compiling, so several run at once."""
    chosen = ["-k", "users_policy"] if rehearsing else ["-n", str(min(8, machine.cores()))]
    command = [sys.executable, "-m", "pytest", "-m", "gpu", Path(__file__).parents[1] / "tests", *chosen]
    return subprocess.run(command).returncode == 0


def measure(engine, rehearsing):
    """Prints a line for each case. Two short runs compile and record the command buffers, and the third is timed."""
    warnings.simplefilter("ignore")
    rates = {}
    for pairing, precision, seeds in cases(rehearsing):
        kind, env, dim, horizon = pairing
        if seeds * horizon > LONGEST * rates.get((pairing, precision), float("inf")):
            print(json.dumps("too slow"), flush=True)
            continue
        problem = getattr(gb.envs, env)(dim=dim, n_arms=20, theta_norm=3.0, family=gb.families.Bernoulli())
        size = {"horizon": horizon, "record": [horizon], "precision": precision, "engine": engine}
        if machine.hardware().is_accelerator and engine == "xla":
            size["block_size"] = min(seeds, 32_768)  # XLA plays one block at a time, so it needs a wide one
        with jax.default_device(machine.devices()[0]):
            few = [gb.simulate(problem, getattr(gb.policies, kind)(), seeds=min(seeds, 256), **size) for _ in range(2)]
            began = time.perf_counter()
            runs = gb.simulate(problem, getattr(gb.policies, kind)(), seeds=seeds, **size)
        rate = rates[pairing, precision] = seeds * horizon / (time.perf_counter() - began)
        notes = [f"{runs.failed_fits.sum().item():,} failed fits"] if runs.failed_fits.any() else []
        notes += [] if few[0].regret.equals(few[1].regret) else ["other bits each time"]
        print(json.dumps("; ".join([f"{rate:.2g}", *notes])), flush=True)


def column(engine, environment, rehearsing):
    command = [sys.executable, __file__, "--measure", engine, *["--rehearse"] * rehearsing]
    done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True)
    cells = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('"')]
    return cells + ["crashed"] * (len(cases(rehearsing)) - len(cells))


def write(page, rehearsing):
    hardware = machine.hardware()
    if not hardware.is_accelerator and not rehearsing:
        sys.exit("JAX sees no GPU. If the driver is older than 580, try `make gpu CUDA=cuda12 VENV=.venv/cuda12`")
    passed = agrees(rehearsing)
    lines = [
        f"# {hardware.name}, with jax {jax.__version__}",
        f"The tests of agreement {'passed' if passed else 'FAILED'}.",
        "Seed-rounds a second on one card, with Bernoulli rewards and 20 arms. Each is a whole call of `simulate` "
        "that has nothing to compile.",
    ]
    header = ["policy", "arms", "features", "rounds", "precision", "seeds"]
    rows = [[*map(str, pairing), precision, f"{seeds:,}"] for pairing, precision, seeds in cases(rehearsing)]
    page.parent.mkdir(parents=True, exist_ok=True)
    for way, (engine, environment) in WAYS.items():
        print(f"Timing: {way}", flush=True)
        header.append(way)
        for row, cell in zip(rows, column(engine, environment, rehearsing), strict=True):
            row.append(cell)
        page.write_text("\n\n".join([*lines, markdown(header, rows)]) + "\n", encoding="utf-8")
    print(f"{page.read_text(encoding='utf-8')}\nThis is in {page}")
    return passed


if __name__ == "__main__":
    if sys.argv[1] == "--measure":
        measure(sys.argv[2], "--rehearse" in sys.argv)
    else:
        sys.exit(int(not write(Path(sys.argv[1]), "--rehearse" in sys.argv)))
