"""`compare` and `replay`."""

import inspect

import numpy as np
import pandas as pd
import pytest
from helpers import Leaning, final
from scipy.special import expit

import glbjax as gb
from glbjax.applied import outputs
from glbjax.applied.models.glm import Model
from glbjax.applied.simulation import ENVIRONMENT, STUDY, Simulation
from glbjax.applied.tables import items as loading
from glbjax.cli import main
from glbjax.experiments.study import reader
from glbjax.results.provenance import describe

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
    command = ["compare", str(tmp_path / "items.csv"), *FLAGS, "--item", "name", "--out", str(out := tmp_path / "out")]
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
    data = loading.load(log, item="id", reward="clicks", trials="views", family=family)
    feedback = {"delay": 2, "jump_every": 50}
    simulation = Simulation(data, Model(data), truth=truth, feedback=feedback, horizon=None, seeds=None, seed=3)
    outputs.write(tmp_path, simulation.study_files())
    read = reader.read(tmp_path / STUDY)
    assert describe(read.pop("env")) == describe({ENVIRONMENT: simulation.environment()})
    assert describe(read.pop("policy")) == describe(simulation.policies())
    assert read == simulation.settings


def test_compare_has_no_private_keyword():
    assert not [name for name in inspect.signature(gb.compare).parameters if name.startswith("_")]


def synthetic_log(rows, uniform, means=(0.3, 0.1)):
    rng = np.random.default_rng(0)
    chance = np.full(rows, 0.5) if uniform else np.linspace(0.9, 0.15, rows)
    item = (rng.random(rows) > chance).astype(int)
    # Rewards rise over time, so that a log that favours an item early would mislead without its propensities.
    click = rng.random(rows) < np.take(means, item) * np.linspace(0.2, 1.8, rows)
    return pd.DataFrame({"item": item, "click": click, "p": np.where(item, 1 - chance, chance)})


@pytest.mark.parametrize("uniform", [True, False])
def test_replay_finds_the_value_of_a_fixed_policy(uniform):
    log = synthetic_log(60_000, uniform)
    policies = {"first": Leaning(), "second": Leaning(best=1), "mixed": Leaning(scale=0.75)}
    items = pd.DataFrame({"item": [0, 1]})
    found = gb.replay(log, policies, item="item", reward="click", items=items, propensity=None if uniform else "p")
    table = found.estimates.loc[list(policies)]
    half = (table.ci_high - table.ci_low) / 2
    assert (abs(table.value - [0.3, 0.1, 0.25]) < 1.5 * half).all() and (half < 0.01).all()
    weights = 1 / log.p[log.item == 0]
    assert table.effective_rows["first"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert table.value["first"] == pytest.approx(np.average(log.click[log.item == 0], weights=weights))
    assert found.winners == ["first"]
    if not uniform:
        assert abs(log.click[log.item == 0].mean() - 0.3) > 0.04
        with pytest.raises(ValueError, match="this log is not uniform"):
            gb.replay(log, item="item", reward="click")


def test_replay_says_when_there_is_too_little_data(tmp_path, capsys):
    synthetic_log(1000, True, (0.005, 0.005)).to_csv(tmp_path / "log.csv", index=False)
    flags = ["--item", "item", "--reward", "click", "--propensity", "p", "--out", str(tmp_path / "out")]
    assert main(["replay", str(tmp_path / "log.csv"), *flags]) == 0
    assert "too little data to rank policies. The effective sample size" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "out/replay.csv").effective_rows.between(400, 600).all()


def test_replay_refuses_a_log_whose_items_change():
    with pytest.raises(ValueError, match="change over time"):
        gb.replay(synthetic_log(1000, True).sort_values("item"), item="item", reward="click")
