"""What a release did and stored: each policy's choices, a saved agent of each, and a partial results folder."""

import json

import numpy as np
import pinned
import pytest
from helpers import slow
from pages import ROOT

import glbjax as gb
from glbjax.agent import saving

CHOICES = json.loads(pinned.FILE.read_text())
AGENTS = ROOT / "tests/data/agents-1"
NEXT_CHOICES = json.loads((AGENTS / "next-choices.json").read_text())
ARMS = np.array([[1, 0], [0, 1], [0.6, 0.6], [-0.5, 0.5]])
QUICK_CHOICES = ["SGLMPHE", "OFUGLB", "SGLMPHERS", "LinTS-changing"]
QUICK_AGENTS = ["SGLMPHERS", "OFULog", "SGLMPHE-changing"]
OTHER_DRAWS = ["BetaTS", "Boltzmann", "EnsembleSampling", "EVILL", "GLMTSL", "GLOCTS", "LinPHE", "LinTS", "TSECOLog"]
"""Their stored choices came from 64-bit draws, or from a rule that has since been corrected."""


@pytest.mark.parametrize("name", [name if name in QUICK_CHOICES else slow(name) for name in pinned.cases()])
def test_each_policy_makes_the_pinned_choices(name):
    assert pinned.choices(name) == CHOICES[name]


@pytest.mark.parametrize("name", [name if name in QUICK_AGENTS else slow(name) for name in NEXT_CHOICES])
def test_a_saved_agent_goes_on_as_it_did(name):
    """Each file has had 40 rounds, with the rewards of the rule below."""
    kind, _, changing = name.partition("-")
    where = {"dim": 2, "arm_bound": 1.0} if changing else {"arms": ARMS}
    policy = getattr(gb.policies, kind)(**({"variant": "paper"} if kind == "AdaOFUECOLog" else {}))
    agent = gb.Agent(policy, family=gb.families.Bernoulli(), horizon=300, norm_bound=2.0, tolerance=1e-5, **where)
    agent.restore(AGENTS / f"{name}.npz")
    with np.load(AGENTS / f"{name}.npz") as saved:
        restored = saving.named("state", agent._state)
        shared = restored.keys() & saved.keys()
        assert shared or not restored
        for part in shared:
            np.testing.assert_array_equal(restored[part], saved[part])
    chosen = ""
    for _ in range(20):
        choice = agent.choose(ARMS if changing else None)
        agent.observe(choice, float((choice.t * 7 + choice.index) % 5 < 1 + choice.index))
        chosen += str(choice.index)
    assert agent.t == 60 and not agent.failed_fits
    assert chosen == NEXT_CHOICES[name] or name in OTHER_DRAWS


def test_a_partial_folder_opens_with_what_it_has():
    with pytest.warns(UserWarning, match="has not ended"):
        runs = gb.load(ROOT / "tests/data/partial-1").squeeze("environment")
    assert runs.policy.values.tolist() == ["tsl[scale=0.5]", "tsl[scale=2]", "tuned"]
    assert (runs.missing == runs.regret.isnull().all("t")).all() and (runs.missing.sum("seed") == 16).all()
    np.testing.assert_allclose(runs.regret.sum(["seed", "t"]), [3160.0038644, 6030.5003880, 3878.0585142])
    assert runs.refits_so_far.sum() == 493_872 and runs.tuned_scale[2] == 1
