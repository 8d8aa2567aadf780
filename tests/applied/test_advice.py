"""`gb.compare`."""

import inspect

import made_up
import numpy as np
import pandas as pd
import pytest
from helpers import final
from scipy.special import expit

import glbjax as gb
from glbjax.applied import answer
from glbjax.applied.models.glm import Model
from glbjax.applied.simulation import ENVIRONMENT, STUDY, Simulation
from glbjax.applied.tables import items as loading
from glbjax.cli import main
from glbjax.experiments.study import reader
from glbjax.results.layout import describe

FLAGS = ["--reward", "Clicks", "--trials", "views", "--family", "BERNOULLI"]


@pytest.mark.usefixtures("no_compiling")
def test_identical_items_have_no_winner(tmp_path, capsys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"clicks": rng.binomial(500, 0.01, 200), "views": 500, "size": rng.normal(size=200)})
    found = gb.compare(table, reward="clicks", trials="views", family="Bernoulli")
    assert found.winners == [] and found.ranking.empty
    table.to_csv(tmp_path / "items.csv", index=False)
    assert main(["compare", str(tmp_path / "items.csv"), *FLAGS, "--out", str(tmp_path / "out")]) == 0
    said = capsys.readouterr().out
    assert "no difference between the items" in said and "no winner" in said


@pytest.mark.filterwarnings("default:tuning .* at the edge")
@pytest.mark.slow
def test_from_a_file_to_a_ranking_and_a_study_that_repeats_it(tmp_path, capsys):
    rng, size = np.random.default_rng(0), np.linspace(-1, 1, 12)
    table = pd.DataFrame({"name": ["=1+1", "<b>", *"abcdefghij"], "views": 5000, "size": size})
    table["clicks"] = rng.binomial(5000, rates := expit(size - 1.5))
    table.to_csv(tmp_path / "items.csv", index=False, sep=";", decimal=",")
    command = [
        "compare",
        str(tmp_path / "items.csv"),
        *FLAGS,
        "--item",
        "name",
        "--features",
        "size",
        "--out",
        str(out := tmp_path / "out"),
    ]
    assert main([*command, "--horizon", "200", "--seeds", "32", "--delay", "2", "--batch", "3"]) == 0
    said, ranking = capsys.readouterr().out, pd.read_csv(out / "ranking.csv", index_col=0)
    assert "'clicks' lost per 10,000 impressions" in said and "empirical-Bayes" in said and "2 rounds late" in said
    assert {"even split", "UCB (no features)"} < set(ranking.index) and ranking.settings.iloc[0] in said
    assert ranking.lost["even split"] == pytest.approx(10_000 * (rates.max() - rates.mean()), rel=0.06)
    assert ranking.index[-1] == "even split" and not ranking.tied["even split"]
    assert ("It is a tie" in said) == (ranking.tied.sum() > 1)
    assert "'=1+1" in (out / "items.csv").read_text() and "lost per 10,000" in (out / "report/index.html").read_text()

    assert main(["run", str(out / "study.toml"), "--out", str(tmp_path / "again")]) == 0
    np.testing.assert_array_equal(final(gb.load(tmp_path / "again")), final(gb.load(out)))
    assert main([*command, "--horizon", "300"]) == 2 and "never overwritten" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("family", "truth"), [("Bernoulli", "observed"), ("Poisson", "posterior"), ("Gaussian", "fitted")]
)
def test_the_study_file_describes_the_objects_that_are_played(family, truth, tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"id": np.repeat(range(8), 20), "views": 1000})
    log["size"] = log.id % 4
    log["clicks"] = rng.binomial(1000, rng.gamma(10, 0.002, len(log)) + 0.01 * log.id)
    data = loading.load(log, item="id", reward="clicks", trials="views", family=family, features="size")
    feedback = {"delay": 2, "jump_every": 50}
    simulation = Simulation(data, Model(data), None, truth=truth, feedback=feedback, horizon=None, seeds=None, seed=3)
    answer.write(tmp_path, simulation.study_files())
    read = reader.read(tmp_path / STUDY)
    assert describe(read.pop("env")) == describe({ENVIRONMENT: simulation.environment()})
    assert describe(read.pop("policy")) == describe(simulation.policies())
    assert read == simulation.settings


def test_compare_has_no_private_keyword():
    assert not [name for name in inspect.signature(gb.compare).parameters if name.startswith("_")]


def simulation_of(table, horizon=None, **columns):
    data = loading.load(table, reward="clicks", trials="views", family="bernoulli", **columns)
    return Simulation(data, Model(data), None, truth="observed", feedback={}, horizon=horizon, seeds=None, seed=0)


def test_a_run_is_made_long_enough_for_rare_clicks():
    table = pd.DataFrame({"views": 10**7, "clicks": [4000, 6000]})
    assert simulation_of(table).settings["horizon"] * 5e-4 >= 30
    assert simulation_of(table, horizon=100).settings["horizon"] == 100


@pytest.mark.slow
def test_the_answer_comes_first_and_a_cost_is_minimized(tmp_path):
    table = pd.DataFrame({"page": ["plain", "video"], "views": 9000, "bounces": [4500, 6300]})
    columns = {"item": "page", "reward": "bounces", "trials": "views", "family": "bernoulli"}
    found = gb.compare(table, minimize=True, horizon=200, seeds=16, **columns)
    best, policy, grounds = str(found).splitlines()[:3]
    assert (
        best
        == "Best item: 'plain', with a 'bounces' rate of 50.0% (95% interval: 49.0% to 51.0%), from 9,000 impressions."
    )
    assert policy.startswith(f"Policy: {found.winners[0]}") and "Less 'bounces' is taken to be better" in grounds
    assert found.coefficients.coefficient.item() == pytest.approx(np.log(0.6 / 0.4))
    agent = found.agent()
    agent.learn([0, 1] * 50, [0, 1] * 50)
    agent.save(tmp_path / "agent.npz")
    assert gb.Agent.load(tmp_path / "agent.npz").chances(draws=50)[0] == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Overdispersion")
def test_runs_of_one_click_have_no_winner():
    table = pd.DataFrame({"views": 10**8, "clicks": [500, 1500]})
    found = gb.compare(table, reward="clicks", trials="views", family="bernoulli", seeds=8)
    assert found.winners == [] and "Give --horizon 3000000 or more" in str(found)


def test_an_item_that_is_far_ahead_is_left_out_for_a_second_look():
    table = pd.DataFrame({"views": 1000, "clicks": np.arange(100, 200, 5)})
    assert simulation_of(table).outlier() is None
    table.loc[3, "clicks"] = 700
    simulation = simulation_of(table)
    assert simulation.outlier() == 3 and simulation.environment(without=3).means.max() == pytest.approx(0.195)
    assert "rests on one item: without row 3, the winner is b" in answer.one_item("row 3", ["a"], ["b", "c"])


@pytest.mark.optimised
@pytest.mark.slow
def test_a_context_from_a_file_to_an_agent(tmp_path, capsys):
    log, rates = made_up.user_log(np.random.default_rng(0), 20_000)
    log["device"] = np.where(log.income > 0, "phone", "desk")
    columns = {"item": "item", "reward": "click", "family": "bernoulli", "context": ["age", "device"]}
    log = log.drop(columns="income")
    found = gb.compare(log, horizon=400, seeds=8, out=tmp_path / "out", propensity="p", **columns)
    assert "The results hold a copy of the rows' contexts" in str(found)
    some_context = f"{found.env.contexts[0, 1]:.6f}"[:-1]
    assert not any(some_context.encode() in file.read_bytes() for file in (tmp_path / "out/report").glob("*.*"))
    assert "Context: it matters" in str(found).splitlines()[1]
    assert not any("no features" in label for label in found.winners)
    assert found.ranking.lost["even split"] == pytest.approx(
        1e4 * (rates.max(axis=1) - rates.mean(axis=1)).mean(), 0.15
    )
    assert describe(reader.read(tmp_path / "out" / STUDY)["env"]) == describe({ENVIRONMENT: found.env})

    past = log[:2000]
    features = [found.arms_for(row)[int(row["item"])] for _, row in past.iterrows()]
    agent = found.agent("GLM-TSL", capacity=3000)
    agent.learn(features, past.click)
    old, young = (found.arms_for({"age": age, "Device": "Phone"}) for age in (2, -2))
    assert (agent.choose(old).index, agent.choose(young).index) == (0, 2)
    assert found.agent("UCB (no features)").choose(old).index in range(3)
    with pytest.raises(ValueError, match="unknown device 'tablet'"):
        found.arms_for({"age": 0, "device": "tablet"})


def test_the_advice_names_a_policy_whose_default_was_kept():
    assert answer.call(gb.policies.GLMFPL()) == "GLMFPL(ridge=1)"
    assert answer.call(gb.policies.GLMFPL(scale=0.5)) == "GLMFPL(scale=0.5, ridge=1)"
