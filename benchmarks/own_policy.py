"""The time of the policy in docs/how-to/writing-a-policy.md over that of the built-in GLMTSL, on each environment."""

import runpy
import warnings
from pathlib import Path

import numpy as np

import glbjax as gb

warnings.simplefilter("ignore", gb.GuaranteeWarning)

pages = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "pages.py"))
Laplace = pages["execute"]("docs/how-to/writing-a-policy.md", 1)["Laplace"]

HORIZON = 1000
family, arms = gb.families.Bernoulli(), np.random.default_rng(0).uniform(-0.45, 0.45, (HORIZON, 20, 5))
for env, seeds in [
    (gb.envs.FixedArms(arms[0], np.ones(5), family), 2048),
    (gb.envs.RandomArms(dim=5, n_arms=20, theta_norm=3.0, family=family), 2048),
    (gb.envs.ChangingArms(dim=5, n_arms=20, theta_norm=3.0, family=family), 128),
    (gb.envs.UnitBall(dim=5, theta_norm=3.0, family=family), 128),
    (gb.envs.ArmSequence(arms, np.ones(5), family), 128),
]:
    policies = {"own": Laplace(), "built-in": gb.policies.GLMTSL()}
    repeats = [gb.simulate(env, policies, horizon=HORIZON, seeds=seeds, progress=False) for _ in range(6)]
    own, built_in = np.min([runs.seconds.values[0] for runs in repeats[1:]], axis=0)
    print(f"{type(env).__name__:13} {own / built_in:.2f} times the built-in's time", flush=True)
