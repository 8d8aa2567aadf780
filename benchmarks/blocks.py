"""How a study's time and memory grow with its blocks. Each size runs in a process of its own, into a folder."""

import subprocess
import sys
import tempfile

STUDY = """
import resource, sys, time
import glbjax as gb
from glbjax.experiments.simulate import Experiment

env = gb.envs.RandomArms(dim=5, n_arms=20, theta_norm=3.0, family=gb.families.Bernoulli())
gb.simulate(env, gb.policies.GLMTSL(), horizon=500, seeds=1, precision="float32")
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
began, blocks = time.perf_counter(), int(sys.argv[1])
size = {"horizon": 500, "seeds": 256 * blocks, "precision": "float32", "progress": False}
with Experiment(env, gb.policies.GLMTSL(), **size, out=sys.argv[2]) as experiment:
    finish, playing = experiment.workspace.finish, []
    experiment.workspace.finish = lambda layout: playing.append(peak()) or finish(layout)
    experiment.results()
seconds = time.perf_counter() - began
print(f"{blocks} blocks: {seconds:.1f} s; peak {playing[0]:.0f} MB while playing, {peak():.0f} MB with the Dataset")
"""

for blocks in (80, 800):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", STUDY, str(blocks), folder], check=True)
