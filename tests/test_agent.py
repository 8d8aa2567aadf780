import shutil

import numpy as np
import pytest
from helpers import FOR_ARMS
from pages import ROOT

import glbjax as gb

BERNOULLI = gb.families.Bernoulli()
ARMS = np.array([[1.0, 0.0], [0.0, 1.0], [0.6, 0.6]])
FIXED = gb.envs.FixedArms(ARMS, [1.0, 0.5], BERNOULLI, norm_bound=2.0)
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=4, theta_norm=1.5, norm_bound=2.0, family=BERNOULLI)


def cases():
    usual = [("SGLMPHE", FIXED, 0), ("SupLinUCB", CHANGING, 3)]
    for kind, env, delay in usual + [(kind, FIXED, 2) for kind in FOR_ARMS]:
        marks = [] if (kind, delay) in {one[::2] for one in usual} else pytest.mark.slow
        yield pytest.param(kind, env, delay, marks=marks, id=f"{kind}-{delay}")


@pytest.mark.parametrize(("kind", "env", "delay"), list(cases()))
def test_by_hand_makes_the_simulators_choices_across_a_restore(kind, env, delay, tmp_path):
    policy, where = getattr(gb.policies, kind)(), {"horizon": 80, "seed": 3, "index": 5}
    if kind == "RAGEGLM":  # its burn-in would stay on one arm
        policy = gb.policies.RAGEGLM(scale=0.05)
    run = gb.trace(gb.envs.Delayed(env, delay=delay), policy, precision="float64", jump=False, block_size=4, **where)

    def new():
        return gb.Agent(
            policy, family=BERNOULLI, norm_bound=2.0, **where, **{"arms": ARMS} if env is FIXED else {"dim": 2}
        )

    agent, choices = new(), []
    for t in range(1, 81):
        choices.append(agent.choose(None if env is FIXED else run.arms.values[t - 1]).index)
        if t in (2, 41):
            agent.save(tmp_path / "agent.npz")
            agent = new().restore(tmp_path / "agent.npz")
        if t > delay:
            agent.observe(t - delay, run.reward.values[t - delay - 1])
    assert choices == run.choice.values.tolist() and len(set(choices)) > 1 and not agent.failed_fits


def ucb(**keywords):
    return gb.Agent(gb.policies.UCB(), **{"family": BERNOULLI, "arms": ARMS, "horizon": 100} | keywords)


def test_format_1_still_opens():
    """The file has had 30 rounds, in which only arm 2 paid, and awaits the reward of the last."""
    agent = ucb().restore(ROOT / "tests/data/agent-1.npz")
    agent.observe(30, 1)
    assert agent.t == 30 and agent.choose().index == 2


def test_bad_input_changes_nothing(tmp_path):
    agent = ucb()
    choice = agent.choose()
    for call, message in [
        (lambda: agent.observe(choice, 2), "reward must be"),
        (lambda: agent.observe(choice, float("nan")), "finite"),
        (lambda: agent.observe(2, 1), "has not been played"),
        (lambda: agent.choose(ARMS), "if, and only if"),
        (lambda: ucb(dim=2), "exactly one of arms"),
        (lambda: ucb(arms=None, dim=2), "stays the same"),
        (lambda: gb.Agent(gb.policies.OFUL(), family=BERNOULLI, arms=ARMS, horizon=9), "norm_bound"),
        (lambda: ucb(seed=1).restore(ROOT / "tests/data/agent-1.npz"), "other seed settings"),
        (lambda: agent.restore(ROOT / "README.md"), "not a saved agent"),
        (lambda: agent.save(shutil.copy(ROOT / "README.md", tmp_path)), "not a saved agent"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    agent.observe(choice, True)
    with pytest.raises(ValueError, match="already has its reward"):
        agent.observe(choice, 1)
