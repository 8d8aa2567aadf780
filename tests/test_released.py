"""What a release did and stored: each policy's choices, a saved agent of each, and a partial results folder."""

import json

import jax
import numpy as np
import pinned
import pytest
from helpers import slow
from pages import ROOT

import glbjax as gb

CHOICES = json.loads(pinned.FILE.read_text())
AGENTS = ROOT / "tests/data/agents-1"
NEXT_CHOICES = json.loads((AGENTS / "next-choices.json").read_text())
ARMS = np.array([[1, 0], [0, 1], [0.6, 0.6], [-0.5, 0.5]])
QUICK_AGENTS = ["SGLMPHERS", "OFUGLB", "OFULog", "TSECOLog", "SGLMPHE-changing"]
DRAW_IN_FLOAT64 = ["TSECOLog"]


def jax_draws_the_stored_bits():
    """The 64-bit draws of a Philox key differ between jax 0.10.2, which made the stored choices, and jax 0.12.2."""
    key = jax.random.wrap_key_data(np.array([3070089401, 131410718], np.uint32), impl="philox4x32")
    with jax.enable_x64():
        return int(jax.random.bits(key, (2,), "uint64")[0]) == 18274188225987343890


@pytest.mark.parametrize("name", [name if name in pinned.KINDS else slow(name) for name in pinned.cases()])
@pytest.mark.long
def test_each_policy_makes_the_pinned_choices(name):
    assert pinned.choices(name) == CHOICES[name]


@pytest.mark.parametrize("name", [name if name in QUICK_AGENTS else slow(name) for name in NEXT_CHOICES])
def test_a_saved_agent_goes_on_as_it_did(name):
    """Each file has had 40 rounds, with the rewards of the rule below."""
    kind, _, changing = name.partition("-")
    where = {"dim": 2, "arm_bound": 1.0} if changing else {"arms": ARMS}
    policy = getattr(gb.policies, kind)()
    agent = gb.Agent(policy, family=gb.families.Bernoulli(), horizon=300, norm_bound=2.0, **where)
    agent.restore(AGENTS / f"{name}.npz")
    chosen = ""
    for _ in range(20):
        choice = agent.choose(ARMS if changing else None)
        agent.observe(choice, float((choice.t * 7 + choice.index) % 5 < 1 + choice.index))
        chosen += str(choice.index)
    assert agent.t == 60 and not agent.failed_fits
    if name in DRAW_IN_FLOAT64 and not jax_draws_the_stored_bits():
        pytest.skip("this version of JAX makes other 64-bit draws")
    assert chosen == NEXT_CHOICES[name]


def test_a_partial_folder_opens_with_what_it_has():
    with pytest.warns(UserWarning, match="has not ended"):
        runs = gb.load(ROOT / "tests/data/partial-1").squeeze("environment")
    assert runs.policy.values.tolist() == ["tsl[scale=0.5]", "tsl[scale=2]", "tuned"]
    assert (runs.missing == runs.regret.isnull().all("t")).all() and (runs.missing.sum("seed") == 16).all()
    np.testing.assert_allclose(runs.regret.sum(["seed", "t"]), [3160.0038644, 6030.5003880, 3878.0585142])
    assert runs.refits_so_far.sum() == 493_872 and runs.tuned_scale[2] == 1
