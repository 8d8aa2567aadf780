"""The seconds that a researcher waits for a result: in a new process, after a restart, and after an edit."""

import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FIRST_RESULT = """
import glbjax as gb
env = gb.envs.RandomArms(dim=5, n_arms=20, theta_norm=3.0, family=gb.families.Bernoulli())
gb.simulate(env, gb.policies.SGLMPHE(), horizon=500, seeds=64)
"""


def report(name, work):
    began = time.perf_counter()
    work()
    print(f"| {name} | {time.perf_counter() - began:.1f} |", flush=True)


def in_new_process():
    subprocess.run([sys.executable, "-c", FIRST_RESULT], check=True)


def while_editing():
    """Each run defines the policy of docs/how-to/debugging.md again, as a notebook's cell would."""
    import glbjax as gb

    pages = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "pages.py"))
    cell = pages["blocks"]("docs/how-to/debugging.md")[0].partition("print(")[0]
    env = gb.envs.ChangingArms(dim=5, n_arms=20, theta_norm=3.0, family=gb.families.Bernoulli())

    def run(exponent="-0.1", horizon=400, seeds=16, **keywords):
        names = {"__name__": "cell"}
        exec(cell.replace("-0.1", exponent), names)
        gb.simulate(env, names["Annealed"](), horizon=horizon, seeds=seeds, progress=False, **keywords)

    run()
    report("an unchanged class is defined again", run)
    report("the horizon goes from 400 to 1,500", lambda: run(horizon=1500))
    report("an edit", lambda: run("-0.2"))
    run(engine="draft")
    report("an edit, as a draft", lambda: run("-0.3", engine="draft"))
    run(engine="python", seeds=1)
    report("an edit, in plain Python", lambda: run("-0.4", engine="python", seeds=1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        report("a first result, with an empty cache", in_new_process)
        report("the same in a second process", in_new_process)
        while_editing()
