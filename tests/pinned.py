"""Small float64 runs whose choices must not change. Run this file to record them again, after a deliberate change."""

import json
import warnings

import numpy as np
from pages import ROOT

import glbjax as gb

FILE = ROOT / "tests/data/choices.json"
HORIZON = 80

# The best arm is not the longest. No two have the same norm or the same mean, so that rounding decides no choice.
ARMS = np.array([[0.9, 0.1], [-0.2, 0.8], [0.55, 0.6], [-0.5, 0.35], [0.1, -0.7]])
BERNOULLI = gb.families.Bernoulli()
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=5, theta_norm=1.5, norm_bound=2.0, family=BERNOULLI)
ENVIRONMENTS = {
    "fixed": gb.envs.FixedArms(ARMS, [-1.0, 0.6], BERNOULLI, norm_bound=2.0),
    "changing": gb.envs.Delayed(CHANGING, delay=2),
    "Gaussian": gb.envs.FixedArms(ARMS, [-1.0, 0.6], gb.families.Gaussian(0.5), norm_bound=2.0),
}
ENVIRONMENTS |= {
    "pairs": gb.envs.Dueling(ENVIRONMENTS["fixed"]),
    "assortments": gb.envs.Assortments(ENVIRONMENTS["fixed"], size=2, revenues=[1, 0.3, 0.8, 0.5, 0.9]),
    "outcomes": gb.envs.Outcomes(ENVIRONMENTS["fixed"], theta=[[-1, 0.6], [0.5, 0.2]], revenues=[1, 0.4]),
    "slates": gb.envs.Slates(slots=2, n_items=3, dim=2, theta_norm=1.5, family=BERNOULLI),
}

KINDS = list(gb.policies.__all__)
ALSO_ON_CHANGING_ARMS = [
    *("AdaOFUECOLog", "Boltzmann", "EMK", "EnsembleSampling", "EpsilonGreedy", "EVILL", "GLBOMD", "GLMFPL", "GLMTSL"),
    *("GLMUCB", "GLOC", "GLOCTS", "Greedy", "LinTS", "OFUGLB", "OFUGLBe", "OFUL", "OFULog", "OFULogPlus", "OFULogR"),
    *("OL2M", "RSGLinCB", "SGLMPHE", "SGLMPHERS", "SupLinUCB", "TSECOLog", "Uniform"),
]
# RSGLinCB has one too, but which arms that plays here follows the CPU's rounding.
WITH_CODE_VARIANT = ["AdaOFUECOLog", "GLBOMD", "GLOC", "GLOCTS", "LinPHE", "OFULogR", "TSECOLog"]


def cases():
    """For each case's name: the policy's kind, its keywords and its environment."""
    actions = {kind: getattr(gb.policies, kind)().plays[0] for kind in KINDS}
    found = {kind: (kind, {}, "fixed" if action == "arms" else action) for kind, action in actions.items()}
    found |= {f"{kind}-changing": (kind, {}, "changing") for kind in ALSO_ON_CHANGING_ARMS}
    found |= {f"{kind}-code": (kind, {"variant": "code"}, "fixed") for kind in WITH_CODE_VARIANT}
    for name, env in [("AdaOFUECOLog", "fixed"), ("AdaOFUECOLog-changing", "changing")]:
        found[name] = ("AdaOFUECOLog", {"variant": "paper"}, env)
    found |= {f"{kind}-curvature": (kind, {"radius": "curvature"}, "fixed") for kind in ("OFUGLB", "OFUGLBe")}
    found |= {f"{kind}-Gaussian": (kind, {}, "Gaussian") for kind in ("EnsembleSampling", "EMK", "GLBOMD", "GLMUCB")}
    return found


def choices(name):
    """The arms that a case plays, as digits. At its paper's scale a baseline may only explore, so it runs at others."""
    kind, keywords, env = cases()[name]
    policy = getattr(gb.policies, kind)(**keywords)
    policies = [policy]
    if hasattr(policy, "scale"):
        policies += gb.sweep(policy, scale=[0.2, 0.01]).values()
    found = []
    for one in policies:
        run = gb.trace(ENVIRONMENTS[env], one, horizon=HORIZON, seed=7, index=1, tolerance=1e-5, block_size=2)
        counts = run["count"].values if "count" in run else 1
        found.append("".join(map(str, np.repeat(run.choice.values, counts, axis=0).ravel())))
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    FILE.write_text(json.dumps({name: choices(name) for name in cases()}, indent=1) + "\n")
