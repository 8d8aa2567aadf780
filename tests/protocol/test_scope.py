"""Where the baselines run, what they cover, and what they say when out of place."""

import warnings

import numpy as np
import pytest
from helpers import Leaning

import glbjax as gb
from glbjax.cli import main
from glbjax.policies import table

BERNOULLI, GAUSSIAN, POISSON = gb.families.Bernoulli(), gb.families.Gaussian(0.5), gb.families.Poisson()
ARMS, THETA = np.array([[1.0, 0.0], [0.0, 1.0], [0.6, 0.6]]), [1.0, 0.5]
WITH_SETS = ["OFUL", "GLMUCB", "OFULog", "OFULogR", "EMK", "RSGLinCB", "GLOC", "OL2M", "AdaOFUECOLog", "GLBOMD"]


def coverage_cases():
    for kind in [*WITH_SETS, "LinTS", "GLOCTS", "TSECOLog", "OFUGLBe", "OFULogPlus"]:
        family = GAUSSIAN if kind in ("OFUL", "LinTS") else BERNOULLI
        yield pytest.param(kind, family, id=kind)
    for kind in ("AMMUCB", "CMMUCB", "OFULRS", "LinTSRS"):
        yield pytest.param(kind, GAUSSIAN, id=kind)
    for kind in ("UCBGLM", "LogUCB1", "LogUCB2", "OFUECOLog"):
        yield pytest.param(kind, BERNOULLI, id=kind)
    for kind, family in [("EMK", POISSON), ("EMK", GAUSSIAN), ("GLBOMD", POISSON), ("GLOC", GAUSSIAN)]:
        yield pytest.param(kind, family, id=f"{kind}-{type(family).__name__}")


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "family"), list(coverage_cases()))
def test_each_set_covers_theta_and_a_shrunken_one_does_not(kind, family):
    env = gb.envs.RandomArms(dim=2, n_arms=6, theta_norm=2.0, norm_bound=2.5, family=family)
    policies = gb.sweep(getattr(gb.policies, kind)(), scale=[1, 0.01 if kind == "OFULogPlus" else 0.001])
    proven, shrunken = gb.simulate(env, policies, horizon=200, seeds=64, coverage=True).escaped[0].mean("seed").values
    print(f"{kind}, {type(family).__name__}: theta* escaped in {proven:.2%} of runs")
    assert proven <= 0.05 and shrunken > 0.5


@pytest.mark.parametrize(
    ("kind", "env", "reason"),
    [
        ("BetaTS", gb.envs.FixedArms(ARMS, THETA, POISSON), "between 0 and some bound"),
        ("UCB", gb.envs.ChangingArms(dim=2, n_arms=3, theta=THETA, family=BERNOULLI), "stays the same"),
        ("OFUL", gb.envs.UnitBall(dim=2, theta=THETA, family=GAUSSIAN), "not a convex problem"),
        ("OL2M", gb.envs.FixedArms(ARMS, THETA, GAUSSIAN), "for Bernoulli rewards"),
        ("OFULog", gb.envs.FixedArms(np.eye(3), [1, 0, 0], BERNOULLI), "1 or 2 features, not 3"),
        ("GLOC", gb.envs.FixedArms(ARMS, THETA, BERNOULLI, norm_bound=40), "kappa to be at most"),
    ],
)
@pytest.mark.usefixtures("no_compiling")
def test_a_refusal_gives_the_reason_and_what_would_work(kind, env, reason):
    with pytest.raises(ValueError, match=reason) as caught:
        gb.simulate(env, getattr(gb.policies, kind)(), horizon=10, seeds=2)
    offered = str(caught.value).split("These policies would work: ")[1].split(", ")
    assert "SGLMPHE" in offered and kind not in offered


@pytest.mark.slow
def test_pairings_that_cannot_work_can_be_skipped(tmp_path):
    envs = {
        name: gb.envs.FixedArms(ARMS, THETA, family) for name, family in [("clicks", BERNOULLI), ("sums", GAUSSIAN)]
    }
    policies = {"beta": gb.policies.BetaTS(), "leaning": Leaning()}
    runs = gb.simulate(envs, policies, horizon=20, seeds=8, block_size=8, skip_refused=True, out=tmp_path)
    assert runs.skipped.values.tolist() == [[False, False], [True, False]]
    assert (runs.regret.isnull().all(["seed", "t"]) == runs.skipped).all() and "missing" not in gb.load(tmp_path)
    assert gb.differences(runs).baseline["sums"].tolist() == ["leaning"] * 2
    assert main(["report", str(tmp_path)]) == 0


def test_a_run_outside_the_guarantee_says_so_once():
    def said(family):
        with warnings.catch_warnings(record=True, action="always") as caught:
            policies = gb.sweep(gb.policies.UCB(), scale=[1, 2])
            gb.simulate(gb.envs.FixedArms(ARMS, THETA, family), policies, horizon=20, seeds=8, block_size=8)
        return [str(one.message) for one in caught if one.category is gb.GuaranteeWarning]

    assert said(POISSON) == ["outside its paper's guarantee in this run: UCB (proven for sub-Gaussian rewards)"]
    assert said(BERNOULLI) == []


def test_a_policys_warning_is_given_once_for_all_its_pairings():
    envs = gb.sweep(gb.envs.FixedArms(ARMS, THETA, BERNOULLI), norm_bound=[5, 6])
    with pytest.warns(gb.GuaranteeWarning) as caught:
        gb.simulate(envs, gb.policies.SGLMPHERS(), horizon=20, seeds=8, block_size=8)
    assert sum("default scale of 5" in str(one.message) for one in caught) == 1


def test_the_command_shows_the_table(capsys):
    assert main(["list"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert all(" ".join(" ".join(row).split()) in printed for row in table.rows())


def test_a_rule_that_would_not_learn_warns():
    with pytest.warns(gb.GuaranteeWarning, match="stop learning"):
        gb.Agent(gb.policies.AdaOFUECOLog(variant="paper"), family=BERNOULLI, arms=ARMS, horizon=9, norm_bound=6)


def test_theta_on_the_edge_of_the_ball_has_not_escaped_before_any_reward():
    family = gb.families.Binomial(7)
    envs = {
        "drawn": gb.envs.RandomArms(dim=2, n_arms=6, theta_norm=1.2, intercept=-1.5, family=family),
        "rounded": gb.envs.RandomArms(
            dim=2, n_arms=6, theta_norm=1.2, intercept=-1.5, norm_bound=1.920937, family=family
        ),
    }
    runs = gb.simulate(envs, gb.policies.OFUGLB(), horizon=1, seeds=128, block_size=32, coverage=True)
    assert (runs.escaped == 0).all()
