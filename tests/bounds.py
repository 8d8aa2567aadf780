"""Tries each dependency's lower bound beside the newest versions of the rest, as a user with one old package has them.

python tests/bounds.py FOLDER_FOR_A_VENV [PACKAGE ...]
"""

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv", "--quiet"]
USE = """
import pandas as pd, glbjax as gb, glbjax.cli, glbjax.applied.compare, glbjax.report.page
env = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
gb.simulate(env, gb.policies.Uniform(), horizon=9, seeds=4, block_size=4, out="results", progress=True)
runs = gb.load("results")
gb.plot.regret(runs).figure.savefig("regret.png")
gb.summary(runs).to_excel("summary.xlsx")
assert len(pd.read_excel("summary.xlsx")) == 1 and glbjax.cli.main(["list"]) == 0
"""


def works(venv, pin):
    subprocess.run([*UV, "pip", "install", "--python", venv, "--upgrade", "--editable", ROOT, pin], check=True)
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([venv / "bin" / "python", "-c", USE], cwd=folder, capture_output=True, text=True)
    print(pin, "works" if done.returncode == 0 else f"FAILS: {done.stderr.splitlines()[-1]}", flush=True)
    return done.returncode == 0


if __name__ == "__main__":
    venv, chosen = Path(sys.argv[1]).absolute(), sys.argv[2:]
    subprocess.run([*UV, "venv", "--clear", "--python", sys.executable, venv], check=True)
    bounds = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    pairs = [bound.split(">=") for bound in bounds]
    results = [works(venv, f"{name}=={version}") for name, version in pairs if name in chosen or not chosen]
    sys.exit(int(not all(results)))
